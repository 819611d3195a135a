from django.db import models


class PageView(models.Model):
    viewed_at = models.DateTimeField()
    path = models.CharField(max_length=200)
    visitor = models.UUIDField()
    duration_ms = models.PositiveIntegerField()


class Job(models.Model):
    class Status(models.TextChoices):
        RUNNING = "running"
        DONE = "done"
        FAILED = "failed"

    name = models.CharField(max_length=100)
    status = models.CharField(max_length=10, choices=Status)
    finished_at = models.DateTimeField(null=True)


class Step(models.Model):
    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="steps")
    number = models.PositiveSmallIntegerField()
    output = models.TextField()


class Address(models.Model):
    name = models.CharField(max_length=100, blank=True)
    town = models.CharField(max_length=100)


class Order(models.Model):
    placed_at = models.DateTimeField()
    email = models.EmailField()
    ip = models.GenericIPAddressField(null=True)
    address = models.ForeignKey(Address, on_delete=models.PROTECT, related_name="orders")


class Line(models.Model):
    order = models.ForeignKey(Order, on_delete=models.CASCADE, related_name="lines")
    price = models.DecimalField(max_digits=8, decimal_places=2)
