import gzip
import os
from functools import partialmethod
from uuid import uuid4

import pytest
from azure.storage.blob import BlobServiceClient, ContainerClient
from django.core.exceptions import ImproperlyConfigured
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage, storages

from django_retention.archive.storage import downloaded, list_folder
from tests.archive.helpers import archive, restore, stored
from tests.archive.records.models import Page, Report, Sample
from tests.archive.test_files import put, read, remove, report
from tests.core.helpers import ago, fill, left
from tests.servers.azure import azurite
from tests.testapp.models import Event

pytestmark = [
    pytest.mark.databases("sqlite"),
    pytest.mark.filterwarnings("ignore:datetime.datetime.utcnow:DeprecationWarning:storages"),
]


@pytest.fixture(scope="module")
def container():
    with azurite() as server:
        yield server


@pytest.fixture
def on_azure(container, settings):
    def configure(**options):
        settings.STORAGES = {
            "default": container.storage(location=f"media/{uuid4()}"),
            "cold": container.storage(**{"location": f"cold/{uuid4()}", **options}),
        }

    configure()
    yield configure
    for alias in settings.STORAGES:
        storages[alias].service_client.close()


@pytest.mark.parametrize("options", [{}, {"location": ""}, {"location": "cold/slash/"}])
def test_a_round_trip_with_listings_of_several_pages(on_azure, monkeypatch, options):
    on_azure(**options)
    paged = partialmethod(ContainerClient.walk_blobs, results_per_page=2)
    monkeypatch.setattr(ContainerClient, "walk_blobs", paged)
    fill(Event, old=14, young=1)
    before = stored(Event)
    archive(Event, batch_size=2)
    assert left(Event) == [14]
    outcome = restore(Event)
    assert (outcome.err, "14 restored" in outcome.out) == ("", True)
    assert stored(Event) == before


def test_a_file_that_is_downloaded_in_several_pieces(on_azure):
    storage = storages["cold"]
    storage._service_client = BlobServiceClient.from_connection_string(
        storage.connection_string, max_single_get_size=4096, max_chunk_get_size=4096
    )
    fill(Sample, old=1, blob=os.urandom(20_000))
    before = stored(Sample)
    archive(Sample)
    restore(Sample)
    assert stored(Sample) == before


def test_files_move_and_return_and_a_missing_one_blocks_nothing(on_azure):
    packed = gzip.compress(b"packed")
    default_storage.save("c.csv.gz", ContentFile(packed))
    Page.objects.create(report=report("a.txt", text="ours"), scan="c.csv.gz")
    Report.objects.create(at=ago(400), file="missing.txt", n=1)
    report("kept.txt")
    Report.objects.create(at=ago(1), file="./kept.txt")
    assert remove(archive="cold").done
    assert list_folder(default_storage, "") == ([], ["kept.txt"])
    put("a.txt", "theirs")
    restore(Report)
    page = Page.objects.get()
    assert (read(page.report.file), read(default_storage.open("a.txt"))) == ("ours", "theirs")
    with downloaded(default_storage, page.scan.name) as file:
        assert file.read() == packed


def test_a_public_container_is_refused(on_azure, container):
    with container.connect() as client:
        client.create_container("open", public_access="blob")
    on_azure(azure_container="open")
    with pytest.raises(ImproperlyConfigured, match="makes its files public"):
        archive(Event)
