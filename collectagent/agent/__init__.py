"""The core: one cycle, around one decision."""
