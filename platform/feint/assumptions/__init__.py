"""Tries what users bring before it is trusted.

The loop assumes that a policy is a pure function of its observation and memory, row by row, and that environments are
separate, follow their seeds and keep to their spaces. What feint puts right becomes a notice, what it can only doubt
becomes a warning, and the rest is refused by name.
"""
