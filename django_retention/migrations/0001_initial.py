import uuid

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Hold",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "model",
                    models.CharField(
                        help_text="A label, such as shop.Job.", max_length=255, verbose_name="model"
                    ),
                ),
                (
                    "match",
                    models.JSONField(
                        blank=True,
                        default=dict,
                        help_text='Field values, such as {"customer_id": 42}. {} holds every row.',
                        verbose_name="match",
                    ),
                ),
                ("reason", models.TextField(verbose_name="reason")),
                (
                    "until",
                    models.DateTimeField(
                        blank=True,
                        help_text="Leave empty for a hold with no end.",
                        null=True,
                        verbose_name="until",
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, editable=False, verbose_name="placed"
                    ),
                ),
                (
                    "table",
                    models.CharField(
                        blank=True, editable=False, max_length=255, verbose_name="table"
                    ),
                ),
            ],
            options={
                "verbose_name": "legal hold",
                "verbose_name_plural": "legal holds",
                "ordering": ["-created_at"],
            },
        ),
        migrations.CreateModel(
            name="Pause",
            fields=[
                (
                    "id",
                    models.CharField(
                        editable=False, max_length=64, primary_key=True, serialize=False
                    ),
                ),
                ("database", models.CharField(blank=True, max_length=255, verbose_name="database")),
                ("table", models.CharField(blank=True, max_length=255, verbose_name="table")),
                (
                    "paused_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="paused"),
                ),
                (
                    "paused_by",
                    models.CharField(blank=True, max_length=255, verbose_name="paused by"),
                ),
            ],
            options={
                "verbose_name": "pause",
                "verbose_name_plural": "pauses",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="PendingRemoval",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("database", models.CharField(max_length=255)),
                ("model", models.CharField(max_length=255)),
                ("run", models.UUIDField()),
                ("keeper", models.UUIDField()),
                ("files", models.TextField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="PruneRun",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("started_at", models.DateTimeField(verbose_name="started")),
                ("finished_at", models.DateTimeField(null=True, verbose_name="finished")),
                (
                    "outcome",
                    models.CharField(
                        choices=[
                            ("running", "running"),
                            ("stopping", "stopping"),
                            ("done", "done"),
                            ("partial", "not finished"),
                            ("stopped", "stopped"),
                            ("failed", "failed"),
                            ("interrupted", "interrupted"),
                        ],
                        default="running",
                        max_length=20,
                        verbose_name="outcome",
                    ),
                ),
                ("deleted", models.BigIntegerField(default=0, verbose_name="rows deleted")),
                (
                    "source",
                    models.CharField(
                        choices=[
                            ("code", "code"),
                            ("command", "command"),
                            ("celery", "Celery"),
                            ("admin", "admin"),
                        ],
                        max_length=20,
                        verbose_name="started from",
                    ),
                ),
                (
                    "started_by",
                    models.CharField(blank=True, max_length=255, verbose_name="started by"),
                ),
                ("runner", models.CharField(max_length=255, verbose_name="host and process")),
                ("task_id", models.CharField(blank=True, max_length=255, verbose_name="task id")),
                ("options", models.JSONField(default=dict, verbose_name="options")),
                (
                    "stop_requested_at",
                    models.DateTimeField(null=True, verbose_name="stop requested"),
                ),
                (
                    "stop_requested_by",
                    models.CharField(blank=True, max_length=255, verbose_name="stop requested by"),
                ),
                ("alive_until", models.FloatField(editable=False)),
                ("drain", models.CharField(blank=True, editable=False, max_length=64)),
            ],
            options={
                "verbose_name": "run",
                "verbose_name_plural": "runs",
                "ordering": ["-started_at"],
                "permissions": [("control_retention", "Can run, stop, pause and resume retention")],
                "default_permissions": ["view"],
                "indexes": [
                    models.Index(fields=["started_at"], name="django_retention_run_started"),
                    models.Index(fields=["finished_at"], name="django_retention_run_finished"),
                    models.Index(fields=["drain"], name="django_retention_run_drain"),
                    models.Index(fields=["stop_requested_at"], name="django_retention_run_stopped"),
                ],
            },
        ),
        migrations.CreateModel(
            name="TableRun",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("started_at", models.DateTimeField(verbose_name="started")),
                ("finished_at", models.DateTimeField(null=True, verbose_name="finished")),
                (
                    "outcome",
                    models.CharField(
                        choices=[
                            ("running", "running"),
                            ("stopping", "stopping"),
                            ("done", "done"),
                            ("partial", "not finished"),
                            ("stopped", "stopped"),
                            ("failed", "failed"),
                            ("interrupted", "interrupted"),
                        ],
                        default="running",
                        max_length=20,
                        verbose_name="outcome",
                    ),
                ),
                ("deleted", models.BigIntegerField(default=0, verbose_name="rows deleted")),
                ("policy", models.CharField(max_length=255, verbose_name="policy")),
                ("database", models.CharField(max_length=255, verbose_name="database")),
                ("table", models.CharField(max_length=255, verbose_name="table")),
                ("options", models.JSONField(default=dict, verbose_name="policy in force")),
                ("cutoff", models.DateTimeField(verbose_name="cutoff")),
                ("attempted", models.BooleanField(default=False, editable=False)),
                (
                    "backlog",
                    models.BigIntegerField(
                        null=True, verbose_name="estimated backlog at the start"
                    ),
                ),
                ("parents", models.BigIntegerField(default=0, verbose_name="expired rows deleted")),
                ("counts", models.JSONField(default=dict, verbose_name="rows deleted, by table")),
                ("skipped", models.BigIntegerField(default=0, verbose_name="rows skipped")),
                ("batches", models.BigIntegerField(default=0, verbose_name="batches")),
                ("seconds", models.FloatField(default=0, verbose_name="seconds")),
                ("reason", models.CharField(blank=True, max_length=40, verbose_name="reason")),
                ("error", models.TextField(blank=True, verbose_name="error")),
                ("notices", models.JSONField(default=list, verbose_name="notices")),
                ("lease", models.CharField(editable=False, max_length=64)),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tables",
                        to="django_retention.prunerun",
                    ),
                ),
            ],
            options={
                "verbose_name": "table of a run",
                "verbose_name_plural": "tables of a run",
                "ordering": ["started_at"],
                "default_permissions": ["view"],
                "indexes": [
                    models.Index(
                        fields=["table", "attempted", "started_at"],
                        name="django_retention_table_latest",
                    ),
                    models.Index(fields=["started_at"], name="django_retention_table_started"),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("lease",), name="django_retention_lease")
                ],
            },
        ),
    ]
