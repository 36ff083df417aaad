"""The loop around the core's decision, and the real server on which it runs."""
