"""Results as people read them: the page, the terminal, exports and video."""
