"""Fresh credentials that look like Heat's."""

import secrets


def new_id() -> str:
    return secrets.token_hex(16)


def new_secret() -> str:
    """Always with the punctuation that Heat's may have, so careless quoting fails every time."""
    return f"{secrets.token_hex(6)}!@#%^&*{secrets.token_hex(6)}"
