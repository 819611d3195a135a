import uuid

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_retention", "0003_tenants"),
    ]

    operations = [
        migrations.CreateModel(
            name="MonthlyTotal",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("month", models.CharField(max_length=7, verbose_name="month")),
                ("policy", models.CharField(max_length=255, verbose_name="policy")),
                ("database", models.CharField(max_length=255, verbose_name="database")),
                ("schema", models.CharField(blank=True, max_length=255, verbose_name="schema")),
                ("deleted", models.BigIntegerField(default=0, verbose_name="rows deleted")),
                ("anonymized", models.BigIntegerField(default=0, verbose_name="rows anonymised")),
                ("runs", models.BigIntegerField(default=0, verbose_name="runs")),
                ("interrupted", models.BigIntegerField(default=0, verbose_name="interrupted runs")),
                ("counts", models.JSONField(default=dict, verbose_name="rows deleted, by table")),
                ("version", models.BigIntegerField(default=0, editable=False)),
                ("last_added", models.JSONField(default=list, editable=False)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="tablerun",
            name="totalled",
            field=models.BooleanField(default=False, editable=False),
        ),
        migrations.CreateModel(
            name="RuleChange",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("policy", models.CharField(max_length=255, verbose_name="policy")),
                ("database", models.CharField(max_length=255, verbose_name="database")),
                (
                    "database_name",
                    models.CharField(blank=True, max_length=255, verbose_name="database name"),
                ),
                ("table", models.CharField(max_length=255, verbose_name="table")),
                ("rules", models.JSONField(default=list, verbose_name="rules")),
                ("removed", models.BooleanField(default=False, verbose_name="removed")),
                ("risks", models.JSONField(default=list, verbose_name="what it could lose")),
                ("changed_at", models.DateTimeField(verbose_name="changed")),
                (
                    "confirmed_by",
                    models.CharField(blank=True, max_length=255, verbose_name="confirmed by"),
                ),
                ("follows", models.CharField(editable=False, max_length=64)),
                ("number", models.IntegerField(editable=False)),
                ("superseded", models.BooleanField(default=False, editable=False)),
            ],
            options={
                "verbose_name": "change of rules",
                "verbose_name_plural": "changes of rules",
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("follows",), name="django_retention_change")
                ],
            },
        ),
    ]
