"""The keys of a suite, and how its file is read."""
