"""The credential file of the cfn-* tools: an AWSAccessKeyId= line and an AWSSecretKey= line."""

from __future__ import annotations

import re
from pathlib import Path

from collectagent.config.settings import Cfn, Credential
from collectagent.errors import ConfigError
from collectagent.system.files import explain, read_bounded
from collectagent.system.log import secrets

_NAMES = ("AWSAccessKeyId", "AWSSecretKey")


def read(path: Path, settings: Cfn) -> Credential:
    try:
        text = read_bounded(path).decode("utf-8-sig")
        shared = path.stat().st_mode & 0o077
    except OSError as error:
        raise ConfigError(f"cannot read the credential file {explain(error)}") from None
    except UnicodeError:
        raise ConfigError(f"the credential file {path} is not UTF-8 text: save it so") from None
    if shared and settings.dialect != "heat":
        raise ConfigError(f"the credential file {path} is open to other users: chmod 600 it")
    lines = (re.sub(r"\s[#;].*", "", line).partition("=") for line in text.splitlines())
    found = {name.strip().lower(): _unquoted(value.strip()) for name, _, value in lines}
    for name in _NAMES:
        if not re.fullmatch(r"[!-~]+", found.get(name.lower(), "")):
            raise ConfigError(
                f"the credential file {path} needs a line {name}=VALUE, with no space in the value"
            )
    key = Credential(*(found[name.lower()] for name in _NAMES))
    secrets.learn("credential file", {"key": key.name, "secret": key.secret})
    return key


def _unquoted(value: str) -> str:
    """Neither AWS nor Keystone puts a quote in a key."""
    return value[1:-1] if value[:1] in ("'", '"') and value[-1] == value[0] else value
