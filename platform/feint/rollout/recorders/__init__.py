"""Each is told of every step of a rollout, and keeps what one table or figure needs."""
