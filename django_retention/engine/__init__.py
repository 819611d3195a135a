"""The one loop: bounds, pacing, cancel, retry and events."""
