"""The facts behind the progress page and `retention_status`. Nothing here writes."""
