from django.db import models


class RevisionNote(models.Model):
    text = models.TextField()
