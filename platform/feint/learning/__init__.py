"""What anything that is fitted shares: stages, descent, returns, the value network, PPO and the stored product."""
