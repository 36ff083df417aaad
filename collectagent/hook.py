"""For hooks written in Python."""
