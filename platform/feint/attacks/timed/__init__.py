"""The attacks that choose their steps."""
