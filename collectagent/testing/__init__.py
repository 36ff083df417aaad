"""The sandbox and the hook authors' test kit."""
