"""The HTTP layer and the authentications."""
