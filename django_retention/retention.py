from django_retention import register
from django_retention.models import PruneRun, TableRun

register(PruneRun, anchor="finished_at", cascade=[TableRun._meta.label])
