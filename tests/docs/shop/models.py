from django.db import models
from simple_history.models import HistoricalRecords


class Job(models.Model):
    name = models.CharField(max_length=40)
    status = models.CharField(max_length=20)
    finished_at = models.DateTimeField(null=True)


class Step(models.Model):
    job = models.ForeignKey(Job, models.CASCADE)
    kind = models.CharField(max_length=20, default="")
    started_at = models.DateTimeField(null=True)


class Export(models.Model):
    created_at = models.DateTimeField()
    file = models.FileField()


class Product(models.Model):
    added_at = models.DateTimeField()
    supplier = models.CharField(max_length=40)
    history = HistoricalRecords()


class Address(models.Model):
    name = models.CharField(max_length=40)


class Order(models.Model):
    placed_at = models.DateTimeField()
    email = models.EmailField()
    ip = models.GenericIPAddressField(null=True)
    address = models.ForeignKey(Address, models.PROTECT, related_name="orders")


class Line(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)


class Basket(models.Model):
    created_at = models.DateTimeField()


class BasketLine(models.Model):
    basket = models.ForeignKey(Basket, models.CASCADE, related_name="lines")
    updated_at = models.DateTimeField()


class Customer(models.Model):
    plan = models.CharField(max_length=20)
    retention_days = models.IntegerField(null=True)


class Event(models.Model):
    at = models.DateTimeField()
    customer = models.ForeignKey(Customer, models.CASCADE)
