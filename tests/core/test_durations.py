from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_retention.config.durations import LONGEST, format_duration, parse_duration
from django_retention.config.faults import Refusal
from django_retention.config.windows import parse_window


@pytest.mark.parametrize(
    ("written", "hours"),
    [
        ("30d", 720), ("30D", 720), (" 30 d\r\n", 720), ("30 Days", 720),
        ("30\N{NO-BREAK SPACE}d", 720),
        ("1.5h", 1.5), ("90m", 1.5), ("2w", 336), ("3600s", 1), ("3600000MS", 1), ("0s", 0),
        (604800000, 168), ("604800000", 168), (604800000.0, 168), (timedelta(hours=5), 5),
    ],
)  # fmt: skip
def test_accepted(written, hours):
    assert parse_duration(written) == timedelta(hours=hours)


@pytest.mark.parametrize(
    ("written", "hint"),
    [
        (30, '"30d"'), (0, '"0s"'), ("30", '"30d"'), (2592000, '"2592000s"'),
        ("6M", '"180d"'), ("6 months", '"180d"'), ("1y", '"365d"'), ("1.000d", '"1000d"'),
        *(
            (value, '"30d"')
            for value in (
                "-1d", -3600000, timedelta(days=-1), True, None, "", "d", "1d 2h", "1,5h",
                "1e3s", "9" * 18 + "w", 1e300, float("nan"), float("inf"), 10**400, ["30d"],
            )
        ),
    ],
    ids=lambda value: str(value)[:20],
)  # fmt: skip
def test_refused_with_what_to_write(written, hint):
    with pytest.raises(Refusal) as refusal:
        parse_duration(written)
    assert hint in refusal.value.hint


@settings(derandomize=True)
@given(st.integers(0, LONGEST // timedelta(milliseconds=1) // 100))
def test_a_formatted_duration_reads_back(milliseconds):
    duration = timedelta(milliseconds=milliseconds)
    assert parse_duration(format_duration(duration)) == duration


@settings(derandomize=True, max_examples=500)
@given(
    st.one_of(
        st.text("0123456789.:- dmMhs"), st.text(), st.floats(), st.integers(), st.timedeltas()
    )
)
def test_anything_is_a_value_or_a_refusal(value):
    with suppress(Refusal):
        assert timedelta(0) <= parse_duration(value) <= LONGEST
    with suppress(Refusal):
        window = parse_window(value)
        assert window.opens in window


@pytest.mark.parametrize(
    "written", ["22-6", "22:00", "10:00-10:00", "25:00-06:00", "24:30-01:00", 5]
)
def test_a_wrong_window_is_refused(written):
    with pytest.raises(Refusal, match="00"):
        parse_window(written)
