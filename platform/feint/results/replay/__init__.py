"""One episode of a run, played again to be filmed, exported or checked."""
