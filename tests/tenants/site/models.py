from django.db import models
from django_tenants.models import DomainMixin, TenantMixin


class Customer(TenantMixin):
    retention_days = models.IntegerField(null=True)


class Domain(DomainMixin):
    pass


class Visit(models.Model):
    at = models.DateTimeField()


class Upload(models.Model):
    at = models.DateTimeField()
    file = models.FileField()
