from django.core.files.storage import FileSystemStorage, storages
from django.db import models

from tests.testapp.models.flat import Dated, Numbered


class Sample(Dated):
    text = models.TextField(null=True)
    code = models.CharField(max_length=20, unique=True, null=True)
    big = models.BigIntegerField(null=True)
    ratio = models.FloatField(null=True)
    amount = models.DecimalField(max_digits=30, decimal_places=10, null=True)
    blob = models.BinaryField(null=True)
    data = models.JSONField(null=True)
    token = models.UUIDField(null=True)
    flag = models.BooleanField(null=True)
    day = models.DateField(null=True)
    time = models.TimeField(null=True)
    span = models.DurationField(null=True)
    touched = models.DateTimeField(auto_now=True)
    made = models.DateTimeField(auto_now_add=True)


class Topic(Dated):
    name = models.CharField(primary_key=True, max_length=20)
    parent = models.ForeignKey("self", models.CASCADE, null=True)


class Post(Numbered):
    topic = models.ForeignKey(Topic, models.CASCADE)


class Report(Dated):
    file = models.FileField(default="blank.txt", blank=True)


class Page(Numbered):
    report = models.ForeignKey(Report, models.CASCADE)
    scan = models.FileField(blank=True)


class Subfolder(FileSystemStorage):
    @property
    def base_location(self):
        return f"{storages['default'].location}/sub"

    location = base_location


class Elsewhere(Subfolder):
    @property
    def base_location(self):
        return f"{storages['default'].location}-elsewhere"

    location = base_location


class Profile(Numbered):
    """Never pruned."""

    avatar = models.FileField(default="anonymous.txt")
    nested = models.FileField(storage=Subfolder(), blank=True)
    apart = models.FileField(storage=Elsewhere(), blank=True)


class Absent(Numbered):
    file = models.FileField()

    class Meta:
        managed = False


class Shifting(Dated):
    """Tests create its table, and change it."""

    id = models.IntegerField(primary_key=True)
    state = models.CharField(max_length=10, default="new")

    class Meta:
        managed = False
        db_table = "shifting"


def fallback_writer():
    return Writer.objects.get_or_create(n=-1)[0]


class Writer(Dated):
    name = models.CharField(max_length=20, default="")


class Label(Numbered):
    pass


class Message(Dated):
    reply_to = models.ForeignKey("self", models.SET_NULL, null=True)
    author = models.ForeignKey(Writer, models.SET_NULL, null=True, related_name="+")
    editor = models.ForeignKey(Writer, models.SET(fallback_writer), null=True, related_name="+")
    labels = models.ManyToManyField(Label)


class Mail(Dated):
    file = models.FileField(max_length=300)


class Address(Numbered):
    labels = models.ManyToManyField(Label)
    map = models.FileField(blank=True)


class Delivery(Dated):
    address = models.ForeignKey(Address, models.PROTECT, null=True)
    labels = models.ManyToManyField(Label)
    writer = models.ForeignKey(Writer, models.SET_NULL, null=True)
    receipt = models.FileField(blank=True)
    photo = models.FileField(blank=True)


class Letter(Dated):
    file = models.FileField(blank=True)


class Urgent(Letter):
    pass
