"""Rows deleted as bars and the backlog as a line, on one scale, as SVG paths."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.utils.translation import ngettext

from django_retention.models import Outcome, TableRun
from django_retention.status import words

# Within the template's viewBox.
WIDTH, TOP, BOTTOM = 120, 3, 35
FEWEST_SLOTS = 4
FAILED_BAR = 6
SHORTEST_BAR = 1.5  # so that a run that deleted little still shows


@dataclass(frozen=True, kw_only=True)
class Chart:
    bars: str
    failures: str
    line: str
    label: str


def chart_of(runs: Sequence[TableRun]) -> Chart | None:
    """`runs` are oldest first."""
    if not runs:
        return None
    first = runs[0].backlog
    highest = max(1, first or 0, *(max(run.parents, run.remaining or 0) for run in runs))
    bars: dict[bool, list[str]] = {False: [], True: []}
    slot = WIDTH // max(len(runs), FEWEST_SLOTS)
    bar = slot * 2 // 3

    def height(rows: int) -> float:
        return rows / highest * (BOTTOM - TOP)

    points = [] if first is None else [f"1,{BOTTOM - height(first):.1f}"]
    for place, run in enumerate(runs):
        x = place * slot + (slot - bar) // 2
        failed = run.state in {Outcome.FAILED, Outcome.INTERRUPTED}
        tall = max(height(run.parents), FAILED_BAR if failed else SHORTEST_BAR)
        bars[failed].append(f"M{x},{BOTTOM}h{bar}v-{tall:.1f}h-{bar}z")
        if run.remaining is not None:
            points.append(f"{x + bar},{BOTTOM - height(run.remaining):.1f}")
    message = ngettext(
        "Last run: %(rows)s deleted. Backlog: from %(first)s to %(last)s.",
        "Last %(runs)d runs: %(rows)s deleted. Backlog: from %(first)s to %(last)s.",
        len(runs),
    )
    if any(map(words.anonymized, runs)):
        message = ngettext(
            "Last run: %(rows)s anonymised. Backlog: from %(first)s to %(last)s.",
            "Last %(runs)d runs: %(rows)s anonymised. Backlog: from %(first)s to %(last)s.",
            len(runs),
        )
    label = message % {
        "runs": len(runs),
        "rows": words.row_count(sum(run.parents for run in runs)),
        "first": _backlog(first),
        "last": _backlog(runs[-1].remaining),
    }
    return Chart(
        bars="".join(bars[False]), failures="".join(bars[True]), line=" ".join(points), label=label
    )


def _backlog(rows: int | None) -> str:
    if rows is None:
        return words.estimate(None)
    return words.about(rows) if rows else "0"
