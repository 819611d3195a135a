import html
import re

from django.urls import reverse
from django.utils.html import strip_tags


def url(name, *args):
    return reverse(f"admin:django_retention_{name}", args=args)


def text(response):
    assert response.status_code == 200
    return re.sub(r"\s+", " ", html.unescape(strip_tags(response.text)))


def act(client, name, target="*", **more):
    return text(client.post(url(name), {"target": target, **more}, follow=True))
