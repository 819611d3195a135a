"""Settings and declarations, turned into validated, frozen policies."""
