"""Whether a run clears a bar, and whether two runs differ."""
