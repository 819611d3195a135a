import pytest
import reversion
from reversion.models import Revision, Version

from django_retention import prune
from tests.presets.helpers import ago, command, keys_of, left_by
from tests.presets.library.models import Page


def edit(pages, text, days_ago):
    with reversion.create_revision():
        reversion.set_date_created(ago(days_ago))
        for page in pages:
            page.text = text
            page.save()


def test_revisions_go_as_under_deleterevisions(prune_at):
    first, second = Page(), Page()
    edit([first, second], "old", 91)
    edit([first], "recent", 89)
    edit([first], "current", 0)
    tables = [Revision, Version, Page]
    expected = left_by(command("deleterevisions", "--days=90"), tables)

    prune_at("90d", "reversion", "revision")

    assert keys_of(tables) == expected
    assert Version.objects.count() == 2
    Version.objects.get_for_object(first).last().revert()
    first.refresh_from_db()
    assert first.text == "recent"


@pytest.mark.django_db(transaction=True)
def test_keep_last_spares_the_newest_versions_of_each_object(settings):
    first, second = Page(), Page()
    edit([first, second], "shared", 200)
    for days_ago in range(199, 194, -1):
        edit([first], f"{days_ago} days ago", days_ago)
    per = ["version__db", "version__content_type", "version__object_id"]
    policy = {"max_age": "90d", "keep_last": {"count": 3, "per": per}}
    settings.RETENTION = {"reversion": {"revision": policy}}

    result = prune()[-1]

    texts = [version.field_dict["text"] for version in Version.objects.get_for_object(first)]
    assert texts == ["195 days ago", "196 days ago", "197 days ago", "shared"]
    assert Version.objects.get_for_object(second).count() == 1
    assert (result.deleted, result.skipped, result.notices) == (2, 4, ())
