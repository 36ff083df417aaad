"""Handles, what is said to them, and its delivery."""
