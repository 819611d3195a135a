"""The `partitions` strategy: native range partitions, pg_partman and TimescaleDB."""

from django_retention.backends.postgresql.partitions.pruner import PartitionPruner

__all__ = ["PartitionPruner"]
