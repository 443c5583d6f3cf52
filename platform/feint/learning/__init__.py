"""What anything that is fitted shares: stages, descent, encoders, replay and the stored product."""
