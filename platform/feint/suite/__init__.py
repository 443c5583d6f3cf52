"""A suite is victims × threats × attacks. This package reads one, checks it, and expands it into steps."""
