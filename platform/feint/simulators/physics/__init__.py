"""Changes a simulator's parameters for one episode, and puts them back."""
