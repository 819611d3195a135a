from django.db import models


class Reading(models.Model):
    taken_at = models.DateTimeField()
