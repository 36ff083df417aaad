"""Settings, and where each one comes from."""
