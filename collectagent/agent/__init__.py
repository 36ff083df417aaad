"""The cycle, and the two ways to repeat it."""
