"""Attacks that are RL agents. Each has its own `AdversaryInterface`, and one PPO trains them all."""
