"""Signals for metrics. The sender is the policy's model, and a dry run sends none."""

from django.dispatch import Signal

# After each committed batch: domain, key, database, deleted ({table: rows}) and seconds.
batch_pruned = Signal()

# Once for each policy table in a call: results (children first) and seconds.
table_pruned = Signal()
