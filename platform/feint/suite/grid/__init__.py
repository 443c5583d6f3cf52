"""A suite's policies, loaded and checked, and the cells that they make with its threats and attacks."""
