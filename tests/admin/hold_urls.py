from django.contrib import admin
from django.urls import path

from django_retention.admin import HoldAdmin, place_legal_hold
from django_retention.models import Hold
from tests.testapp.models import Event

legal = admin.AdminSite(name="legal")
legal.register(Hold, HoldAdmin)
legal.register(Event, actions=[place_legal_hold])

urlpatterns = [path("legal/", legal.urls)]
