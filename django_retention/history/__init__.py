"""Runs, leases, pauses and holds. It follows the engine's events, and deletes no user's rows."""
