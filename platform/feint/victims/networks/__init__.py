"""Networks as their owners wrote or exported them, made into policies.

Such a network may take one row at a time, keep state, and return several things. `pure.py` makes it a pure function,
`batching.py` finds the fastest call that gives the same on a batch, and `policy.py` turns its outputs into a decision.
"""
