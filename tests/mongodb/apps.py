"""Django's own apps ask for integer keys, which MongoDB cannot generate."""

from django.contrib.auth import apps as auth
from django.contrib.contenttypes import apps as contenttypes

OBJECT_ID = "django_mongodb_backend.fields.ObjectIdAutoField"


class Auth(auth.AuthConfig):
    default_auto_field = OBJECT_ID


class ContentTypes(contenttypes.ContentTypesConfig):
    default_auto_field = OBJECT_ID
