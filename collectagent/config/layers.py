"""One place's settings (the flags, the file, a block of metadata), checked and typed."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from collectagent.config import values as read
from collectagent.config.settings import BLOCK
from collectagent.config.settings_file import normal_name
from collectagent.config.values import Reader
from collectagent.errors import ConfigError
from collectagent.sources.catalog import KINDS
from collectagent.system.log import log

_SECTIONS: dict[str, Mapping[str, Reader]] = {
    **{name: kind.readers for name, kind in KINDS.items()},
    "completion": {
        "path": read.several(read.metadata_path),
        "resource": read.text,
        "fail_after": read.duration,
        "timeout": read.interval,
    },
    "deployments": {
        "enabled": read.boolean,
        "interrupted": read.one_of("fail", "rerun", "wait"),
        "timeout": read.interval,
        "hooks_dir": read.file_paths,
        "withdrawn": read.one_of("finish", "stop"),
    },
    "health": {
        "dir": read.file_path,
        "within": read.interval,
        **dict.fromkeys(("steady_for", "watch_for"), read.duration),
    },
    "rollout": {
        "etcd": read.several(read.url),
        "s3": read.url,
        "at_once": read.count,
        "fail_after": read.interval,
        **dict.fromkeys(("access_key_id", "secret_access_key", "region"), read.text),
        **dict.fromkeys(("group", "user", "password"), read.text),
        **dict.fromkeys(("client_certificate", "client_key"), read.file_path),
        **read.SERVER,
    },
    "cfn_init": {
        "enabled": read.boolean,
        **dict.fromkeys(("config_sets", "update_config_sets"), read.several(read.text)),
    },
}
READERS: dict[str, Reader] = {
    "collectors": read.several(read.one_of(*KINDS)),
    **dict.fromkeys(("polling_interval", "min_polling_interval", "hook_timeout"), read.interval),
    **dict.fromkeys(("splay", "stop_grace", "cloud_init_timeout"), read.duration),
    "on_failure": read.one_of("retry", "rollback"),
    "missing_keys": read.one_of("warn", "fail"),
    "drift": read.one_of("report", "repair"),
    "reboot_command": read.command,
    "metrics_file": read.file_path,
    "instance_id": read.text,
    **dict.fromkeys(("hooks_dir", "templates_dir", "render_root", "state_dir"), read.file_path),
    **dict.fromkeys(("ignore", "secrets"), read.several(read.metadata_path)),
    "ca_certificate": read.file_path,
    **dict.fromkeys(("http_proxy", "https_proxy"), read.proxy),
    "no_proxy": read.several(read.text),
    **{f"{name}.{key}": r for name, keys in _SECTIONS.items() for key, r in keys.items()},
}
# Metadata never chooses what runs, nor a file whose content would be sent somewhere.
_FROM_METADATA = {
    *("collectors", "polling_interval", "min_polling_interval", "splay"),
    *(f"rollout.{key}" for key in _SECTIONS["rollout"] if not key.startswith("client_")),
    *(
        f"{name}.{key}"
        for name, kind in KINDS.items()
        for key in kind.readers
        if kind.remote and key not in kind.never_from_metadata
    ),
}
_STORES = ("rollout.etcd", "rollout.s3")


class Layer(NamedTuple):
    origin: str
    values: Mapping[str, Any]  # By dotted name. None hides the value of a weaker layer.
    polled: bool = False


def from_person(origin: str, written: Mapping[str, Any], base: Path | None = None) -> Layer:
    """Every mistake is an error. An empty value is the same as none. Paths start from `base`."""
    values: dict[str, Any] = {}
    for name, value in _flatten(written):
        if name not in READERS:
            raise ConfigError(f"{origin}: {_unknown(name)}")
        if name in values:
            raise ConfigError(f"{origin}: {name} is set twice: keep one")
        if not _is_blank(value):
            values[name] = _read(origin, name, value, base)
    _choose_store(origin, values)
    return Layer(origin, values)


def from_metadata(block: Mapping[str, Any], *, polled: bool) -> Layer:
    """Heat's block also serves other agents, so what this one does not know is passed over."""
    origin = f"the polled {BLOCK} block" if polled else "the boot block"
    values: dict[str, Any] = {}
    for name, value in _flatten(block):
        if name == "collectors" and isinstance(value, (list, str)):
            names = value if isinstance(value, list) else value.replace(",", " ").split()
            names = [normal_name(str(written)) for written in names]
            value = [n for n in names if n in KINDS and not KINDS[n].opt_in]
        if name not in _FROM_METADATA:
            continue
        try:
            values[name] = None if _is_blank(value) or value == [] else _read(origin, name, value)
        except ConfigError as error:
            if not polled:
                raise
            # Stopping here would end the polls that could bring the correction.
            log.warning("%s; that setting is passed over", error)
    try:
        _choose_store(origin, values)
    except ConfigError as error:
        if not polled:
            raise
        log.warning("%s; both are passed over", error)
        values = {name: value for name, value in values.items() if name not in _STORES}
    return Layer(origin, values, polled)


def _choose_store(origin: str, values: dict[str, Any]) -> None:
    """A group has one lock, so a place that names a store hides a weaker place's other store."""
    named = [name for name in _STORES if values.get(name)]
    if len(named) > 1:
        raise ConfigError(f"{origin}: rollout.etcd and rollout.s3 are both set: keep one")
    if named:
        values |= {name: None for name in _STORES if name not in named}


def _flatten(written: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in written.items():
        name = normal_name(key)
        if name in _SECTIONS and (value is None or isinstance(value, dict)):
            yield from ((f"{name}.{normal_name(inner)}", v) for inner, v in (value or {}).items())
        else:
            yield name, value


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _read(origin: str, name: str, value: Any, base: Path | None = None) -> Any:
    try:
        if READERS[name] is read.file_path:
            return read.file_path(value, base)
        if READERS[name] is read.file_paths:
            return read.several(lambda item: read.file_path(item, base), split=False)(value)
        return READERS[name](value)
    except ConfigError as error:
        raise ConfigError(f"{origin}: {name}: {error}") from None


def _unknown(name: str) -> str:
    if name in _SECTIONS:
        return f"{name} must hold settings, such as {next(iter(_SECTIONS[name]))}"
    misplaced = [known for known in READERS if known.rpartition(".")[2] == name.rpartition(".")[2]]
    close = misplaced or difflib.get_close_matches(name, [*READERS, *_SECTIONS], n=1)
    hint = f"did you mean {' or '.join(close)}?" if close else "see docs/settings.md"
    return f"there is no setting {name}: {hint}"
