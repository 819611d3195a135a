from django.db import models


class Click(models.Model):
    clicked_at = models.DateTimeField()
