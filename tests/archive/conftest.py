import pytest

from tests.archive.helpers import LOCAL
from tests.core.conftest import *  # noqa: F403
from tests.servers.s3 import s3


@pytest.fixture(autouse=True)
def cold(settings, tmp_path, transactional_db):
    """The folder of the storage `cold`."""
    settings.MEDIA_ROOT = tmp_path / "media"
    settings.STORAGES = {
        "default": {"BACKEND": LOCAL},
        "cold": {"BACKEND": LOCAL, "OPTIONS": {"location": tmp_path / "cold"}},
    }
    return tmp_path / "cold"


@pytest.fixture(scope="module")
def bucket():
    with s3() as server:
        yield server
