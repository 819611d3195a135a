import uuid

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_retention", "0002_targets"),
    ]

    operations = [
        migrations.CreateModel(
            name="TenantVisit",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("work", models.CharField(max_length=64)),
                ("schema", models.CharField(max_length=63)),
                ("policies", models.JSONField(default=list)),
                ("visited_at", models.FloatField(default=0)),
                ("done_at", models.FloatField(default=0)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="hold",
            name="schema",
            field=models.CharField(
                blank=True,
                default="",
                help_text="One tenant's schema. Leave empty for all.",
                max_length=255,
                verbose_name="schema",
            ),
        ),
        migrations.AddField(
            model_name="prunerun",
            name="schema",
            field=models.CharField(
                blank=True, default="", editable=False, max_length=255, verbose_name="schema"
            ),
        ),
        migrations.AddIndex(
            model_name="tablerun",
            index=models.Index(
                fields=["schema", "started_at"], name="django_retention_table_schema"
            ),
        ),
        migrations.AddConstraint(
            model_name="tenantvisit",
            constraint=models.UniqueConstraint(
                fields=("work", "schema"), name="django_retention_visit"
            ),
        ),
    ]
