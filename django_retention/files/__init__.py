"""Removes the files of deleted rows. See docs/files.md."""
