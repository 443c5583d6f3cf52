"""A policy as a graph of tensor operations: what records one, and what it is turned into."""
