"""Stores rows before they are deleted, and loads them back. See docs/archive.md."""
