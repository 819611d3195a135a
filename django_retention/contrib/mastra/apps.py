from django.apps import AppConfig


class MastraConfig(AppConfig):
    name = "django_retention.contrib.mastra"
    verbose_name = "Mastra"
