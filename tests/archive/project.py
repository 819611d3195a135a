"""An app that lives through real migrations within one test."""

import importlib
import sys
from uuid import uuid4

from django.apps import apps
from django.conf import settings
from django.core.files.base import ContentFile
from django.db import connection, migrations, models
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.recorder import MigrationRecorder
from django.utils.module_loading import import_string

from django_retention import prune
from tests.core.helpers import ago

MODULE = """
from django.db import migrations
from tests.archive.project import WRITTEN
Migration = type("Migration", (migrations.Migration,), WRITTEN[__name__])
"""
WRITTEN = {}


def create(name, /, **fields):
    key = import_string(settings.DEFAULT_AUTO_FIELD)(primary_key=True)
    return migrations.CreateModel(name, [("id", key), *fields.items()])


def initial():
    return [
        create("Person", name=models.CharField(max_length=20)),
        create("Tag", name=models.CharField(max_length=20)),
        create(
            "Job",
            at=models.DateTimeField(),
            title=models.CharField(max_length=20),
            note=models.CharField(max_length=20, null=True),
            scan=models.FileField(blank=True),
            by=models.ForeignKey("shop.Person", models.SET_NULL, null=True),
            tags=models.ManyToManyField("shop.Tag"),
        ),
        create("Step", job=models.ForeignKey("shop.Job", models.CASCADE), n=models.IntegerField()),
    ]


class Project:
    """Its models are attributes, such as `project.Job`."""

    def __init__(self, folder):
        self.package = f"migrations_{uuid4().hex}"
        self.folder = folder / self.package
        self.folder.mkdir()
        (self.folder / "__init__.py").touch()
        self.last = None
        self.count = 0

    def __getattr__(self, name):
        return apps.get_model("shop", name)

    @property
    def applied(self):
        return MigrationRecorder(connection).migration_qs.filter(app="shop")

    def begin(self):
        self.migrate(*initial())

    def write(self, name, operations, **attributes):
        WRITTEN[f"{self.package}.{name}"] = {"operations": list(operations), **attributes}
        (self.folder / f"{name}.py").write_text(MODULE)
        importlib.invalidate_caches()
        self.last = name

    def migrate(self, *operations, apply=True):
        self.count += 1
        dependencies = [("shop", self.last)] if self.last else []
        self.write(f"{self.count:04}_step", operations, dependencies=dependencies)
        executor = MigrationExecutor(connection)
        state = executor.loader.project_state(("shop", self.last))
        if apply:
            before = executor.loader.project_state(("shop", self.last), at_end=False)
            executor.apply_migration(before, executor.loader.graph.nodes["shop", self.last])
        self._forget_models()
        for model in state.models.values():
            if model.app_label == "shop":
                model.render(apps)

    def squash(self, *operations, keep_originals):
        replaced = sorted(path.stem for path in self.folder.glob("0*.py"))
        for name in () if keep_originals else replaced:
            (self.folder / f"{name}.py").unlink()
        self.write("0001_squashed", operations, replaces=[("shop", name) for name in replaced])
        MigrationRecorder(connection).record_applied("shop", self.last)

    def fill(self, count=2):
        person, tag = self.Person.objects.create(name="ann"), self.Tag.objects.create(name="red")
        for n in range(count):
            job = self.Job(at=ago(400 - n), title=f"job {n}", by=person)
            job.scan.save(f"{n}.txt", ContentFile(f"scan {n}"))
            job.tags.add(tag)
            self.Step.objects.create(job=job, n=n)

    def archive(self, name="Job", children=("Step",), **options):
        cascade = [f"shop.{child}" for child in children]
        options = {
            "max_age": "30d",
            "anchor": "at",
            "cascade": cascade,
            "archive": "cold",
        } | options
        return prune(retention={"shop": {name: options}})[-1]

    def end(self):
        self._forget_models()
        tables = [name for name in connection.introspection.table_names() if name[:5] == "shop_"]
        with connection.constraint_checks_disabled():
            for name in tables:
                if connection.vendor == "mongodb":
                    connection.database.drop_collection(name)
                else:
                    with connection.cursor() as cursor:
                        cascade = " CASCADE" * (connection.vendor == "postgresql")
                        cursor.execute(f"DROP TABLE {name}{cascade}")
        self.applied.delete()
        for name in [name for name in sys.modules if name.startswith(self.package)]:
            del sys.modules[name]

    def _forget_models(self):
        apps.all_models["shop"].clear()
        apps.clear_cache()
