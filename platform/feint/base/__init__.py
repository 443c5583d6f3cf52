"""What every other package builds on: errors, settings, seeds, digests, and the identity of the user's code."""
