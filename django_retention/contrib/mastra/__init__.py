"""Mastra's growth tables, as unmanaged models. See docs/mastra.md."""
