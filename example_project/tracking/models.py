from django.db import models


class Search(models.Model):
    searched_at = models.DateTimeField()
    words = models.CharField(max_length=200)
    led_to_order = models.BooleanField(default=False)


class Click(models.Model):
    clicked_at = models.DateTimeField()
    target = models.CharField(max_length=200)
