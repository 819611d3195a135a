from django.contrib.admin.apps import AdminConfig


class MongoAdmin(AdminConfig):
    default_auto_field = "django_mongodb_backend.fields.ObjectIdAutoField"
