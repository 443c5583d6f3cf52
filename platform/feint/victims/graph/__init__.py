"""A policy as a graph of tensor operations: what records one, and what it is turned into.

`form.py` has the graph, and `recording.py` makes one of any function of tensors. `tracing/` turns it into NumPy,
`dependence.py` into what can depend on what, and `export.py` into a card, which `module.py` plays.
`schema.py` is how a card writes a graph, and `layers.py` reads the older cards into that.
"""
