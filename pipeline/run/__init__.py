"""A run folder: its settings, its record, and what it remembers of its videos."""
