"""Rows that come back after their models have changed."""

import shutil
import uuid
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from django.db import connection, migrations, models
from django.db.migrations import AddField, AlterField, RemoveField, RenameField, RenameModel
from django.utils import timezone

from django_retention.archive.format import Name
from tests.archive.helpers import files_in, restore
from tests.archive.project import create, initial
from tests.archive.test_files import media, read
from tests.core.helpers import ago, sql

VERSION_1 = Path(__file__).parent / "version1"
ANY_ONE = pytest.mark.databases("sqlite")
EACH_KIND = pytest.mark.databases(exclude=["pgbouncer", "mariadb"])


def values(model, *fields):
    return sorted(model.objects.values_list(*fields, flat=len(fields) == 1))


def text(**options):
    return models.CharField(max_length=20, **options)


@pytest.fixture
def archived(project):
    project.fill()
    project.archive(delete_files=True)
    return project


def rename_everything(project):
    project.migrate(RenameModel("Job", "Task"))
    project.migrate(RenameModel("Tag", "Label"), RenameModel("Step", "Stage"))
    project.migrate(
        RenameField("Task", "title", "name"),
        RenameField("Task", "scan", "upload"),
        RenameField("Task", "tags", "labels"),
        RenameField("Task", "by", "owner"),
        RenameField("Stage", "job", "task"),
    )
    project.migrate(
        migrations.AlterModelTable("Task", "shop_work"),
        AlterField("Task", "name", text(db_column="heading")),
        AddField("Task", "title", text(default="new")),
    )


@EACH_KIND
def test_renamed_models_fields_tables_and_files_need_no_flag(archived):
    rename_everything(archived)
    assert media() == []

    assert restore("shop.Task").err == ""

    tasks = archived.Task.objects.order_by("at")
    found = [(t.name, t.title, read(t.upload), t.owner.name, t.labels.get().name) for t in tasks]
    assert found == [(f"job {n}", "new", f"scan {n}", "ann", "red") for n in range(2)]
    assert [task.stage_set.get().n for task in tasks] == [0, 1]
    again = restore("shop.Task")
    assert (again.err, "0 restored; 2 already in the table" in again.out) == ("", True)


@EACH_KIND
def test_added_fields_get_what_the_migration_gave_the_live_rows(archived):
    amount = models.DecimalField(max_digits=5, decimal_places=2, default=Decimal("1.50"))
    archived.migrate(
        AddField("Job", "region", text(default="eu"), preserve_default=False),
        AddField("Job", "state", text(default="old")),
        AddField("Job", "token", models.UUIDField(default=uuid.uuid4)),
        AddField("Job", "private", models.BooleanField(null=True, default=True)),
        AddField("Job", "touched", models.DateTimeField(auto_now=True)),
        AddField("Job", "amount", amount),
        AddField("Job", "data", models.JSONField(default=list)),
        AddField("Job", "raw", models.BinaryField(default=b"\0\xff")),
        AddField("Job", "wait", models.DurationField(default=timedelta(hours=1))),
        AddField("Job", "remark", text(blank=True)),
        AddField("Job", "level", models.IntegerField(db_default=7)),
        AddField("Job", "nothing", models.IntegerField(null=True)),
    )
    archived.migrate(
        AlterField("Job", "state", text(default="new")),
        AlterField("Job", "note", text(default="none"), preserve_default=False),
    )
    began = timezone.now() - timedelta(seconds=1)

    assert restore("shop.Job").err == ""

    first, second = archived.Job.objects.all()
    assert first.token != second.token
    assert first.touched > began
    expected = {
        "region": "eu",
        "state": "old",
        "private": True,
        "amount": Decimal("1.5"),
        "data": [],
        "wait": timedelta(hours=1),
        "remark": "",
        "level": 7,
        "nothing": None,
        "note": "none",
    }
    assert {name: getattr(first, name) for name in expected} == expected
    assert bytes(first.raw) == b"\0\xff"
    assert restore("shop.Job").err == ""


@EACH_KIND
def test_each_file_is_read_in_its_own_state(archived):
    archived.migrate(
        RenameField("Job", "title", "spare"),
        RenameField("Job", "note", "title"),
        RenameField("Job", "spare", "note"),
    )
    archived.Job.objects.create(at=ago(100), note="later")
    archived.archive()
    restore("shop.Job")
    assert values(archived.Job, "note", "title") == [(n, None) for n in ("job 0", "job 1", "later")]


@EACH_KIND
def test_what_a_migration_removed_is_left_out_and_named(archived):
    archived.migrate(
        RemoveField("Job", "note"), RemoveField("Job", "tags"), migrations.DeleteModel("Step")
    )
    said = restore("shop.Job").err
    assert "shop.Step is no more" in said
    assert "shop.Job_tags is no more" in said
    assert values(archived.Job, "title") == ["job 0", "job 1"]


@ANY_ONE
def test_a_name_that_another_model_has_taken(archived):
    archived.migrate(RenameModel("Job", "Task"))
    archived.migrate(create("Job", at=models.DateTimeField(), title=text()))
    archived.Job.objects.create(at=ago(100), title="other")
    archived.archive(children=())
    restore("shop.Job")
    assert (values(archived.Job, "title"), values(archived.Task, "title")) == (["other"], [])
    restore("shop.Task")
    assert values(archived.Task, "title") == ["job 0", "job 1"]


@ANY_ONE
def test_a_column_that_left_the_model_but_not_the_table(archived):
    forget = [RemoveField("Job", "title"), AddField("Job", "name", text(db_column="title"))]
    archived.migrate(migrations.SeparateDatabaseAndState(state_operations=forget))
    assert restore("shop.Job").err == ""
    assert values(archived.Job, "name") == ["job 0", "job 1"]


def copy_titles(apps, _editor):
    apps.get_model("shop", "Job").objects.update(name=models.F("title"))


def make_tokens(apps, _editor):
    for job in apps.get_model("shop", "Job").objects.all():
        job.token = uuid.uuid4()
        job.save(update_fields=["token"])


def name_people(apps, _editor):
    apps.get_model("shop", "Person").objects.update(name="someone")


@ANY_ONE
@pytest.mark.parametrize(
    "copy", [migrations.RunPython(copy_titles), migrations.RunSQL("UPDATE shop_job SET name=title")]
)
def test_a_column_that_code_renamed_is_never_left_blank(archived, copy):
    archived.migrate(AddField("Job", "name", text(default="")), copy, RemoveField("Job", "title"))
    for flags in ([], ["--adapt"]):
        assert "--rename shop.Job.title=name" in restore("shop.Job", *flags, fails=True).err
    error = restore("shop.Job", "--rename=shop.Job.title=name", fails=True).err
    assert "`shop.0002_step` ran code" in error
    restore("shop.Job", "--rename", " shop.job.title = name", "--adapt")
    assert values(archived.Job, "name") == ["job 0", "job 1"]


@ANY_ONE
def test_code_that_cannot_matter_needs_no_flag(archived):
    archived.migrate(
        AddField("Job", "token", models.UUIDField(default=uuid.uuid4, null=True)),
        migrations.RunPython(make_tokens),
        AlterField("Job", "token", models.UUIDField(default=uuid.uuid4, unique=True)),
        migrations.RunPython(name_people),
        migrations.RunPython(migrations.RunPython.noop),
        migrations.RunSQL("CREATE INDEX by_title ON shop_job (title)"),
    )
    assert restore("shop.Job").err == ""
    assert len(set(values(archived.Job, "token"))) == 2


@ANY_ONE
def test_a_required_column_without_a_default(archived):
    archived.migrate(AddField("Job", "rank", models.IntegerField(null=True)))
    archived.migrate(AlterField("Job", "rank", models.IntegerField()))
    assert "--set shop.Job.rank=VALUE" in restore("shop.Job", "--adapt", fails=True).err
    assert "--set takes" in restore("shop.Job", "--set=shop.Job.rank=high", fails=True).err
    restore("shop.Job", "--set=shop.Job.rank=3")
    assert values(archived.Job, "rank") == [3, 3]


@ANY_ONE
def test_a_migration_that_is_not_applied(archived):
    archived.migrate(RenameField("Job", "title", "name"), apply=False)
    assert "Run `migrate` first" in restore("shop.Job", fails=True).err


def squashed(model="Job"):
    first = initial()
    first[2].fields = [("name" if name == "title" else name, f) for name, f in first[2].fields]
    return [*first, RenameModel("Job", model)] if model != "Job" else first


@ANY_ONE
def test_a_squash_is_seen_through_while_its_originals_are_kept(archived):
    archived.migrate(RenameField("Job", "title", "name"))
    archived.squash(*squashed(), keep_originals=True)
    archived.migrate(RenameField("Job", "name", "heading"))
    assert restore("shop.Job").err == ""
    assert values(archived.Job, "heading") == ["job 0", "job 1"]


@ANY_ONE
def test_a_rename_that_a_squash_has_hidden_is_settled_by_flags(archived):
    archived.migrate(RenameField("Job", "title", "name"))
    archived.migrate(RenameModel("Job", "Task"))
    archived.squash(*squashed("Task"), keep_originals=False)
    assert "--rename shop.Job=shop.Task" in restore("shop.Task", fails=True).err
    flags = ["--rename=shop.Job=shop.Task", "--rename=shop.Task_tags.job_id=task"]
    assert "--rename shop.Task.title=name" in restore("shop.Task", *flags, fails=True).err
    restore("shop.Task", *flags, "--rename=shop.Task.title=name")
    found = [(t.name, read(t.scan), t.tags.count()) for t in archived.Task.objects.order_by("at")]
    assert found == [("job 0", "scan 0", 1), ("job 1", "scan 1", 1)]


@pytest.mark.databases(exclude=["mongodb"])
def test_a_column_renamed_outside_the_migrations(archived):
    sql("ALTER TABLE shop_step RENAME COLUMN n TO number")
    assert "--rename shop.Step.n=number" in restore("shop.Job", "--adapt", fails=True).err
    restore("shop.Job", "--rename=shop.Step.n=number")
    assert sql("SELECT number FROM shop_step ORDER BY 1") == [(0,), (1,)]


@pytest.fixture
def released(project, cold):
    """What version 1 wrote for `project.fill()`, an hour after the first migration."""
    shutil.copytree(VERSION_1 / connection.vendor, cold)
    (path,) = files_in(cold)
    name = Name.parse(f"shop.Job/{path.parent.name}", path.name)
    assert name.version == 1
    for model, word in ((project.Person, "ann"), (project.Tag, "red")):
        model.objects.create(pk=f"{1:024}" if connection.vendor == "mongodb" else 1, name=word)

    def date_migrations(first=timedelta(hours=-1)):
        project.applied.update(applied=name.written_at + timedelta(hours=2))
        project.applied.filter(name="0001_step").update(applied=name.written_at + first)

    date_migrations()
    project.date_migrations = date_migrations
    return project


def test_a_version_1_file_comes_back(released):
    assert restore("shop.Job").err == ""
    jobs = released.Job.objects.order_by("at")
    found = [
        (j.title, read(j.scan), j.by.name, j.tags.get().name, j.step_set.get().n) for j in jobs
    ]
    assert found == [(f"job {n}", f"scan {n}", "ann", "red", n) for n in range(2)]


@EACH_KIND
@pytest.mark.parametrize("first", [-1, 1], ids=["by time", "in a database made since"])
def test_a_version_1_file_follows_the_migrations(released, first):
    rename_everything(released)
    released.date_migrations(timedelta(hours=first))
    assert restore("shop.Task").err == ""
    tasks = released.Task.objects.order_by("at")
    found = [(t.name, t.title, read(t.upload), t.labels.get().name) for t in tasks]
    assert found == [(f"job {n}", "new", f"scan {n}", "red") for n in range(2)]


@ANY_ONE
def test_a_version_1_file_whose_state_nothing_tells(released):
    released.migrate(
        RenameField("Job", "title", "name"), AddField("Job", "title", text(default=""))
    )
    released.migrate(RemoveField("Job", "note"), RenameField("Job", "name", "note"))
    released.date_migrations(timedelta(hours=1))
    assert "--migration" in restore("shop.Job", fails=True).err
    assert "--migration takes" in restore("shop.Job", "--migration=shop.9", fails=True).err
    restore("shop.Job", "--migration=shop.0001")
    assert values(released.Job, "note", "title") == [("job 0", ""), ("job 1", "")]


@pytest.mark.databases("postgresql", exclude=["pgbouncer"])
def test_a_version_1_file_is_not_given_to_one_of_several_schemas(released):
    sql("CREATE SCHEMA acme", "CREATE TABLE acme.shop_job (LIKE shop_job)")
    try:
        assert "--assume-schema" in restore("shop.Job", fails=True).err
        assert values(released.Job, "title") == []
        restore("shop.Job", "--assume-schema")
        assert values(released.Job, "title") == ["job 0", "job 1"]
    finally:
        sql("DROP SCHEMA acme CASCADE")
