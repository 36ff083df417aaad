"""Fleets of the product's own loop and core, on servers, a lock and a stack that are in memory."""
