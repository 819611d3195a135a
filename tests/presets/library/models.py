"""A project's own models. Without migrations, they can have no constraint on the user table."""

import uuid

import reversion
from django.contrib.sessions.base_session import AbstractBaseSession
from django.db import models
from mptt.models import MPTTModel, TreeForeignKey
from ordered_model.models import OrderedModel
from safedelete.models import NO_DELETE, SafeDeleteModel
from simple_history.models import HistoricalRecords
from treebeard.mp_tree import MP_Node
from treebeard.ns_tree import NS_Node


class Topic(models.Model):
    name = models.CharField(max_length=50)


class Book(models.Model):
    title = models.CharField(max_length=50)
    topics = models.ManyToManyField(Topic)
    history = HistoricalRecords(m2m_fields=[topics], user_db_constraint=False)


class Shelf(models.Model):
    name = models.CharField(max_length=50)
    changes = HistoricalRecords(
        custom_model_name="ShelfChange",
        user_db_constraint=False,
        table_name="library_shelf_audit",
        history_id_field=models.UUIDField(default=uuid.uuid4),
    )


@reversion.register
class Page(models.Model):
    text = models.CharField(max_length=50)


class DeviceSession(AbstractBaseSession):
    device = models.CharField(max_length=50)


# Content, for which no policy may be suggested.


class Revision(models.Model):
    created_at = models.DateTimeField()


class Article(models.Model):
    expire_at = models.DateTimeField(null=True)
    live_revision = models.ForeignKey(Revision, models.SET_NULL, null=True, related_name="+")
    latest_revision = models.ForeignKey(Revision, models.SET_NULL, null=True, related_name="+")


class Comment(models.Model):
    page = models.ForeignKey(Article, models.CASCADE)
    revision_created = models.ForeignKey(Revision, models.CASCADE, null=True)


class CommentReply(models.Model):
    comment = models.ForeignKey(Comment, models.CASCADE)
    created_at = models.DateTimeField(auto_now_add=True)


class PageLogEntry(models.Model):
    timestamp = models.DateTimeField()
    revision = models.ForeignKey(
        Revision, models.DO_NOTHING, null=True, db_constraint=False, related_name="+"
    )


# Named like logs, with signs that they are more.


class ImportRun(models.Model):
    created_at = models.DateTimeField()


class Imported(models.Model):
    run = models.ForeignKey(ImportRun, models.CASCADE)
    article = models.ForeignKey(Article, models.CASCADE)


class ExportJob(models.Model):
    created_at = models.DateTimeField()

    def delete(self, **kwargs):
        raise NotImplementedError


class ThreadMessage(models.Model):
    created_at = models.DateTimeField()
    answers = models.ForeignKey("self", models.CASCADE, null=True)


class ApprovalEvent(models.Model):
    created_at = models.DateTimeField()
    article = models.ForeignKey(Article, models.PROTECT)


class ReviewRequest(models.Model):
    created_at = models.DateTimeField()
    books = models.ManyToManyField(Book)


class LoanEvent(models.Model):
    created_at = models.DateTimeField()
    book_id = models.IntegerField()


class FineEvent(models.Model):
    created_at = models.DateTimeField()
    amount = models.IntegerField()


class ScanJob(models.Model):
    created_at = models.DateTimeField()


class Scan(models.Model):
    job = models.ForeignKey(ScanJob, models.DO_NOTHING, db_constraint=False)


# With a delete() of their own.


class Dated(models.Model):
    at = models.DateTimeField()

    class Meta:
        abstract = True


class Till(Dated):
    pass


class Receipt(SafeDeleteModel, Dated):
    _safedelete_policy = NO_DELETE
    till = models.ForeignKey(Till, models.CASCADE, null=True)


class Queue(Dated):
    pass


class Reservation(OrderedModel, Dated):
    queue = models.ForeignKey(Queue, models.CASCADE, null=True)


class Loan(Dated):
    pass


class OverdueLoan(Loan):
    def delete(self, **kwargs):
        raise NotImplementedError


class Forum(Dated):
    pass


class Post(MPTTModel, Dated):
    forum = models.ForeignKey(Forum, models.CASCADE, null=True)
    parent = TreeForeignKey("self", models.CASCADE, null=True)


class Genre(MP_Node, Dated):
    pass


class Section(NS_Node, Dated):
    pass
