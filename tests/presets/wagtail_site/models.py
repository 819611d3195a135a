from django.db import models
from wagtail.models import DraftStateMixin, RevisionMixin


class Advert(DraftStateMixin, RevisionMixin, models.Model):
    text = models.CharField(max_length=50)
