"""The code that users bring: scripts, classes and live objects, and what tells one version of it from another."""
