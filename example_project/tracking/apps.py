from django.apps import AppConfig


class TrackingConfig(AppConfig):
    name = "tracking"
    default_auto_field = "django_mongodb_backend.fields.ObjectIdAutoField"
