"""What the `devcloud` command does. It runs outside the venv, on the standard library alone."""
