"""Attacks that are RL agents. Each is a `Means`, trained by one PPO on one view of the attacked victim."""
