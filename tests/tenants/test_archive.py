"""Archives and files, where tenants share a storage or have a folder each."""

import json
import time
from io import StringIO
from uuid import uuid4

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.core.management import CommandError, call_command
from django_tenants.utils import schema_context

from django_retention import prune
from django_retention.models import Hold, PendingRemoval
from tests.core.helpers import ago, sql
from tests.tenants.helpers import SCHEMAS, where
from tests.tenants.site.models import Upload

LOCAL = "django.core.files.storage.FileSystemStorage"
PER_TENANT = "django_tenants.files.storage.TenantFileSystemStorage"


@pytest.fixture
def storing(settings, tmp_path):
    def configure(backend):
        settings.MEDIA_ROOT = str(tmp_path / "media")
        cold = {"BACKEND": LOCAL, "OPTIONS": {"location": tmp_path / "cold"}}
        settings.STORAGES = {"default": {"BACKEND": backend}, "cold": cold}

    return configure


def upload(schema, name, days):
    with schema_context(schema):
        if not default_storage.exists(name):
            default_storage.save(name, ContentFile(schema))
        Upload.objects.create(at=ago(days), file=name)


def remove(schema, **options):
    options = {"max_age": "30d", "anchor": "at", "delete_files": True, **options}
    with schema_context(schema):
        return prune(retention={"site": {"Upload": options}})[-1]


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*.txt"))


@pytest.mark.parametrize(
    ("pruned", "other"), [("acme", "bolt"), ("acme", "public"), ("public", "bolt")]
)
def test_a_file_that_another_tenant_names_stays(storing, tmp_path, pruned, other):
    storing(LOCAL)
    upload(pruned, "own.txt", 400)
    upload(pruned, "shared.txt", 400)
    upload(other, "./shared.txt", 1)
    assert remove(pruned).deleted == 2
    assert files(tmp_path / "media") == ["shared.txt"]


def test_the_same_name_in_another_tenants_folder_is_another_file(storing, tmp_path):
    storing(PER_TENANT)
    upload("acme", "logo.txt", 400)
    upload("bolt", "logo.txt", 1)
    remove("acme")
    assert files(tmp_path / "media") == ["bolt/logo.txt"]


def test_a_tenant_gets_back_its_own_rows_and_files_alone(storing, tmp_path):
    storing(PER_TENANT)
    for schema in ("acme", "bolt"):
        upload(schema, f"{schema}.txt", 400)
        remove(schema, archive="cold")
    with schema_context("acme"):
        call_command("restore_retention", "site.Upload", "--archive=cold", stdout=StringIO())
        assert [each.file.name for each in Upload.objects.all()] == ["acme.txt"]
    assert files(tmp_path / "media") == ["acme/acme.txt"]


@pytest.mark.parametrize("archive_per_tenant", [False, True])
def test_a_restore_and_its_hold_name_one_tenant(
    covering, storing, settings, tmp_path, archive_per_tenant
):
    storing(PER_TENANT)
    if archive_per_tenant:
        settings.STORAGES = {**settings.STORAGES, "cold": {"BACKEND": PER_TENANT}}
    for schema in ("acme", "bolt"):
        upload(schema, f"{schema}.txt", 400)
        remove(schema, archive="cold")

    def restore(schema):
        flags = ["--archive=cold", f"--schema={schema}", '--match={"id__gt": 0}', "--hold=Audit"]
        call_command("restore_retention", "site.Upload", *flags, stdout=StringIO())
        return [sql(f"SELECT file FROM {name}.site_upload") for name in SCHEMAS]

    with pytest.raises(CommandError, match="Did you mean `acme`"):
        restore("acne")
    assert restore(" Acme") == [[], [("acme.txt",)], []]
    assert (tmp_path / "media/acme/acme.txt").read_text() == "acme"
    assert where() == ("public", "public")
    restore("bolt")
    assert sorted(Hold.objects.values_list("schema", flat=True)) == ["acme", "bolt"]


def test_a_note_that_names_no_schema_is_nobodys(storing, tmp_path):
    storing(PER_TENANT)
    with schema_context("acme"):
        default_storage.save("a.txt", ContentFile("acme"))
    note = json.dumps({"names": {"site.Upload.file": ["a.txt"]}, "written_at": time.time()})
    PendingRemoval.objects.create(
        database="default", model="site.Upload", run=uuid4(), keeper=uuid4(), files=note
    )
    assert any("name no database or schema" in each for each in remove("acme").notices)
    assert files(tmp_path / "media") == ["acme/a.txt"]
