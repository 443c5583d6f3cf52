"""Attacks that fit a Q-function to recorded steps."""
