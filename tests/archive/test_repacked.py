"""An archive that people have unpacked, looked at, and packed again."""

import codecs
import gzip
import shutil
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from tests.archive.helpers import archive, files_in, restore, stored
from tests.core.helpers import fill, left
from tests.testapp.models import Event

pytestmark = pytest.mark.databases("sqlite")
APPLE_DOUBLE = b"\x00\x05\x16\x07"


def zipped(content, *more):
    with ZipFile(buffer := BytesIO(), "w", ZIP_DEFLATED) as file:
        for name in ("rows.jsonl", *more):
            file.writestr(name, content)
        file.writestr("__MACOSX/", b"")
        file.writestr("__MACOSX/._rows.jsonl", APPLE_DOUBLE)
    return buffer.getvalue()


@pytest.fixture
def path(cold):
    fill(Event, old=3)
    archive(Event)
    (only,) = files_in(cold)
    return only


def repack(path, ending, pack):
    content = pack(gzip.decompress(path.read_bytes()))
    path.unlink()
    path.with_suffix(ending).write_bytes(content)


@pytest.mark.parametrize(
    ("ending", "pack"),
    [
        ("", lambda text: codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n").rstrip()),
        ("", gzip.compress),
        (".gz", bytes),
        (".GZ", lambda text: gzip.compress(codecs.BOM_UTF8 + text)),
        (".gz.gz", lambda text: gzip.compress(gzip.compress(text))),
        (".zip", zipped),
        (".gz.zip", lambda text: zipped(gzip.compress(text))),
    ],
)
def test_the_rows_come_back_the_same(cold, ending, pack):
    fill(Event, old=3)
    before = stored(Event)
    archive(Event)
    (path,) = files_in(cold)
    repack(path, ending, pack)
    for folder in (path.parent, path.parent.parent):
        (folder / "__MACOSX").mkdir()
        for litter in (f"._{path.name}", ".DS_Store", "Thumbs.db", "notes.txt"):
            (folder / litter).write_bytes(APPLE_DOUBLE)
    assert restore(Event).err == ""
    assert stored(Event) == before


@pytest.mark.parametrize(
    ("ending", "pack", "cause"),
    [
        (".zip", lambda text: zipped(text, "other.jsonl"), "holds 2 files"),
        (".zip", lambda text: zipped(text)[:-30], "truncated or damaged"),
        (".xz", bytes, "neither gzip nor zip"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(path, ending, pack, cause):
    repack(path, ending, pack)
    assert cause in restore(Event, fails=True).err


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        ("{day} copy/{file}", "only folders named like"),
        ("{day}/{day}/{file}", "up one folder"),
        ("{file}", "folder of its day"),
        ("{day}.tar.gz", "unpack it first"),
        ("{day}/Archive.zip", "unpack it first"),
    ],
)
def test_rows_in_another_place_are_not_passed_over(path, place, cause):
    moved = path.parent.parent / place.format(day=path.parent.name, file=path.name)
    moved.parent.mkdir(exist_ok=True)
    path.rename(moved)
    assert cause in restore(Event, fails=True).err


def test_a_packed_day_is_no_fault_once_unpacked_or_when_not_asked_for(path):
    shutil.make_archive(path.parent, "zip", path.parent)
    path.parent.with_name("2020-01-01.zip").touch()
    restore(Event, "--since=2020-01-02")
    assert left(Event) == [0, 1, 2]


def test_rows_wait_for_their_packed_uploads(path):
    path.with_name(path.name.partition("_3rows")[0] + ".files.zip").touch()
    assert "unpack it first" in restore(Event, fails=True).err
    assert left(Event) == []
