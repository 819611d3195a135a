from uuid import uuid4

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.files.storage import default_storage, storages

from django_retention import PruneError
from tests.archive.helpers import archive, restore, stored
from tests.archive.records.models import Page, Report
from tests.archive.test_files import media, put, read, remove, report
from tests.core.helpers import ago, fill, left
from tests.testapp.models import Event

pytestmark = pytest.mark.databases("sqlite")


@pytest.fixture
def on_s3(bucket, settings):
    def configure(**options):
        settings.STORAGES = {
            "default": bucket.storage(location=f"media/{uuid4()}"),
            "cold": bucket.storage(location=f"cold/{uuid4()}", **options),
        }

    configure()
    yield configure
    for alias in settings.STORAGES:
        storages[alias].connection.meta.client.close()


def test_a_round_trip(on_s3):
    fill(Event, old=25, young=1)
    before = stored(Event)
    archive(Event, batch_size=10)
    assert left(Event) == [25]
    assert "25 restored" in restore(Event).out
    assert stored(Event) == before


def test_listings_of_several_pages(on_s3):
    def two_to_a_page(params, **_kwargs):
        params["MaxKeys"] = 2

    events = storages["cold"].connection.meta.client.meta.events
    events.register("provide-client-params.s3.ListObjects", two_to_a_page)
    fill(Event, old=14)
    archive(Event, batch_size=2)
    assert "14 restored" in restore(Event).out


def test_a_server_that_refuses_loses_nothing(on_s3):
    on_s3(secret_key="mistyped")
    fill(Event, old=2)
    with pytest.raises(PruneError, match="`cold` could not store"):
        archive(Event)
    assert left(Event) == [0, 1]
    assert "`cold`" in restore(Event, fails=True).err


def test_a_public_storage_is_refused(on_s3):
    on_s3(default_acl="public-read")
    with pytest.raises(ImproperlyConfigured, match="makes its files public"):
        archive(Event)


def test_files_move_and_return_without_overwriting(on_s3):
    Page.objects.create(report=report("a.txt", text="ours"), scan=put("b.txt"))
    Report.objects.create(at=ago(400), file="missing.txt", n=1)
    report("kept.txt", days=1)
    remove(archive="cold")
    assert media() == ["kept.txt"]
    put("a.txt", "theirs")
    restore(Report)
    page = Page.objects.get()
    assert (read(page.report.file), read(page.scan)) == ("ours", "b.txt")
    assert read(default_storage.open("a.txt")) == "theirs"
