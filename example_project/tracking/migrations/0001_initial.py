from django.db import migrations, models
from django_mongodb_backend.fields import ObjectIdAutoField


def key():
    return ObjectIdAutoField(
        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
    )


class Migration(migrations.Migration):
    initial = True

    operations = [
        migrations.CreateModel(
            name="Click",
            fields=[
                ("id", key()),
                ("clicked_at", models.DateTimeField()),
                ("target", models.CharField(max_length=200)),
            ],
        ),
        migrations.CreateModel(
            name="Search",
            fields=[
                ("id", key()),
                ("searched_at", models.DateTimeField()),
                ("words", models.CharField(max_length=200)),
                ("led_to_order", models.BooleanField(default=False)),
            ],
        ),
    ]
