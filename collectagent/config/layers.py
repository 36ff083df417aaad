"""One place's settings (the flags, the file, a block of metadata), checked and typed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from collectagent.config import values as read
from collectagent.config.settings import BLOCK, REMOTE_SOURCES, Settings
from collectagent.errors import ConfigError


def _declared(holder: Any, prefix: str = "") -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Yield each field's dotted name, with what its type is annotated with."""
    for name, kind in holder.__annotations__.items():
        if hasattr(kind, "__metadata__"):
            yield prefix + name, kind.__metadata__
        elif hasattr(kind, "_fields"):
            yield from _declared(kind, f"{name}.")


READERS: dict[str, read.Reader] = {}
SHARED: set[str] = set()  # The settings that metadata may supply.
PAIRS: dict[str, list[str]] = {}  # The two settings that make each `credentials`.
for _field, (_how, *_suppliers) in _declared(Settings):
    if isinstance(_how, tuple):
        PAIRS[_field] = [_field.replace("credentials", key) for key in _how]
    READERS |= dict.fromkeys(PAIRS[_field], read.text) if _field in PAIRS else {_field: _how}
    SHARED.update(PAIRS.get(_field, [_field]) if BLOCK in _suppliers else ())
_SECTIONS = {name.partition(".")[0] for name in READERS if "." in name}
_STORES = ("rollout.etcd", "rollout.s3")
# A block may serve os-collect-config too, whose own options are no mistakes.
_FOREIGN = re.compile(
    r"command|(backup_)?cachedir|keystone|debug|(log|use)_\w+|(cfn\.)?deployment_key"
    r"|zaqar\.(use_websockets|ca_file|ssl_certificate_validation)"
)
_COLLECTORS = ("heat_local", *REMOTE_SOURCES, "local")  # That metadata may name.
_MOST_MISTAKES = 20


class Layer(NamedTuple):
    origin: str
    values: Mapping[str, Any]  # By dotted name. None hides the value of a weaker layer.
    polled: bool = False
    mistakes: tuple[str, ...] = ()


def from_person(origin: str, written: Mapping[str, Any], base: Path | None = None) -> Layer:
    """Read what a person wrote. A mistake is an error, and relative paths start from `base`."""
    values: dict[str, Any] = {}
    for name, value in _flatten(written):
        if name not in READERS:
            raise ConfigError(f"{origin}: {_unknown(name)}")
        if values.get(name) is not None:
            raise ConfigError(f"{origin}: {name} is set twice: keep one")
        if not _is_blank(value):
            values |= _read(origin, name, value, values, base)
    return Layer(origin, values)


def from_metadata(block: Mapping[str, Any], *, polled: bool) -> Layer:
    """Read a block. A polled one raises nothing, since only a poll can bring its correction."""
    origin = f"the polled {BLOCK} block" if polled else "the boot block"
    values: dict[str, Any] = {}
    mistakes: list[str] = []
    for name, value in _flatten(block):
        if name == "collectors" and isinstance(value, (list, str)):
            names = value if isinstance(value, list) else value.replace(",", " ").split()
            names = [normal_name(str(written)) for written in names]
            value = [known for known in names if known in _COLLECTORS]
            # Heat names ec2 on every server, whether or not anything answers there.
            if others := ", ".join(sorted(set(names) - {*_COLLECTORS, "ec2"})):
                mistakes.append(f"{origin} may not collect {others}: use {', '.join(_COLLECTORS)}")
        if _is_blank(value) or value == []:
            values |= {name: None} if name in SHARED else {}
        elif name in SHARED:
            try:
                values |= _read(origin, name, value, values)
            except ConfigError as error:
                if not polled:
                    raise
                mistakes.append(f"{error}; that setting is passed over")
        elif name in READERS:
            mistakes.append(f"{origin} may not set {name}: put it in the settings file")
        elif len(mistakes) < _MOST_MISTAKES and not _FOREIGN.fullmatch(name):
            mistakes.append(f"{origin}: {_unknown(name)}")
    return Layer(origin, values, polled, tuple(mistakes))


def normal_name(written: str) -> str:
    return written.strip().lower().replace("-", "_")


def _flatten(written: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in written.items():
        name = normal_name(key)
        if name in _SECTIONS and (value is None or isinstance(value, dict)):
            yield from ((f"{name}.{normal_name(inner)}", v) for inner, v in (value or {}).items())
        else:
            yield name, value


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _read(
    origin: str, name: str, value: Any, earlier: Mapping[str, Any], base: Path | None = None
) -> dict[str, Any]:
    """Read one value. Naming a store for the lock also hides a weaker place's other store."""
    if name in _STORES and any(map(earlier.get, _STORES)):
        raise ConfigError(f"{origin}: {name}: rollout.etcd and rollout.s3 are both set: keep one")
    reader = READERS[name]
    try:
        typed = (
            reader(value, base) if reader in (read.file_path, read.file_paths) else reader(value)
        )
    except ConfigError as error:
        raise ConfigError(f"{origin}: {name}: {error}") from None
    return {**dict.fromkeys(_STORES if name in _STORES else ()), name: typed}


def _unknown(name: str) -> str:
    import difflib  # Not at the top, which every `collectagent get` would pay for.

    if name in _SECTIONS:
        example = next(known for known in READERS if known.startswith(f"{name}."))
        return f"{name} must hold settings, such as {example.partition('.')[2]}"
    misplaced = [known for known in READERS if known.rpartition(".")[2] == name.rpartition(".")[2]]
    close = misplaced or difflib.get_close_matches(name[:99], [*READERS, *sorted(_SECTIONS)], n=1)
    hint = f"did you mean {' or '.join(close)}?" if close else "see docs/settings.md"
    return f"there is no setting {name}: {hint}"
