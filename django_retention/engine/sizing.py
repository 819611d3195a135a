"""How many parents the next batch may take."""

from django_retention.config.options import Options
from django_retention.config.policies import Policy

FIRST_AUTO_BATCH = 200
LARGEST_AUTO_BATCH = 50_000
TARGET_SECONDS = 0.05
TARGET_SECONDS_EXCLUSIVE = 0.015  # every writer waits for such a batch
OVERHEADS_IN_A_BATCH = 2
DRY_RUN_BATCH = 10_000


class BatchSize:
    def __init__(self, policy: Policy, options: Options) -> None:
        self._adapts = policy.batch_size == "auto"
        self.rows = FIRST_AUTO_BATCH if policy.batch_size == "auto" else policy.batch_size
        # What even one row takes, as with a distant archive. Shrinking saves none of it.
        self._overhead = 0.0
        if options.dry_run and options.max_batches is None:
            self._adapts, self.rows = False, DRY_RUN_BATCH

    def learn(self, rows: int, seconds: float, seconds_exclusive: float | None = None) -> None:
        """Shrink at once to fit the target, and grow at most twofold."""
        if not self._adapts:
            return
        target = TARGET_SECONDS if seconds_exclusive is None else TARGET_SECONDS_EXCLUSIVE
        seconds = seconds_exclusive or seconds
        self._overhead = seconds if self.rows == 1 else min(self._overhead, seconds)
        target = max(target, OVERHEADS_IN_A_BATCH * self._overhead)
        fitting = int(rows * target / max(seconds, 1e-6))
        if seconds > target:
            self.rows = max(min(fitting, self.rows), 1)
        else:
            self.rows = min(max(min(fitting, 2 * rows), self.rows), LARGEST_AUTO_BATCH)

    def back_off(self) -> None:
        if self._adapts:
            self.rows = max(self.rows // 2, 1)
