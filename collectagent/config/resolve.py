"""From layers to settings: which layer wins, and which sources that leaves to poll."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from collectagent.config.layers import Layer
from collectagent.config.settings import REMOTE_SOURCES, Credential, Settings, defaults
from collectagent.errors import ConfigError

_PAIRS = {
    "cfn": ("cfn.access_key_id", "cfn.secret_access_key"),
    "heat": ("heat.user_id", "heat.password"),
    "zaqar": ("zaqar.user_id", "zaqar.password"),
}
# The first says what to read. Without it, a source's other settings are only held ready.
_REQUIRED = {
    "cfn": ("path", "stack_name", "metadata_url", "credentials"),
    "heat": ("resource_name", "stack_id", "auth_url", "project_id", "credentials"),
    "zaqar": ("queue_id", "auth_url", "project_id", "credentials"),
    "request": ("metadata_url",),
}


def resolve(layers: Sequence[Layer]) -> Settings:
    """Layers come weakest first."""
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for layer in layers:
        values |= layer.values
        origins |= dict.fromkeys(layer.values, layer.origin)
    origins = {name: origin for name, origin in origins.items() if values[name] is not None}
    for source, pair in _PAIRS.items():
        values = {name: value for name, value in values.items() if name not in pair}
        values[f"{source}.credentials"] = _credentials(layers, *pair)
    settings = defaults()._replace(origins=origins)
    for name, value in values.items():
        section, _, key = name.partition(".")
        if value is not None:
            inner = getattr(settings, section)._replace(**{key: value}) if key else value
            settings = settings._replace(**{section: inner})
    return settings


def active_sources(settings: Settings) -> list[str]:
    """The collectors that have something to read, in the order in which they merge."""
    named = list(dict.fromkeys(settings.collectors))
    remote = [name for name in named if name in REMOTE_SOURCES]
    chosen = [name for name in remote if getattr(getattr(settings, name), _REQUIRED[name][0])]
    # A remote source that was meant but is not usable must not pass for "no remote source".
    meant = [name for name in remote if any(o.startswith(f"{name}.") for o in settings.origins)]
    for name in chosen or meant or (remote if "collectors" in settings.origins else []):
        _require_complete(name, settings)
    active = [name for name in named if name in chosen or name not in REMOTE_SOURCES]
    if settings.heat_local.merge:
        return active if "heat_local" in active else ["heat_local", *active]
    return [name for name in active if name != "heat_local" or not chosen]


def _credentials(layers: Sequence[Layer], name: str, secret: str) -> tuple[Credential, ...]:
    """The polled pair is the newest, whatever the file says. A half pair completes another."""
    found: list[Credential] = []
    seen: dict[str, Any] = {}
    for layer in sorted(layers, key=lambda layer: layer.polled):
        if own := {key: layer.values[key] for key in (name, secret) if layer.values.get(key)}:
            seen |= own
            if len(seen) == 2:
                found.append(Credential(seen[name], seen[secret]))
    return tuple(dict.fromkeys(reversed(found)))


def _require_complete(source: str, settings: Settings) -> None:
    section = getattr(settings, source)
    missing = [key for key in _REQUIRED[source] if not getattr(section, key)]
    if source == "cfn" and section.region:  # AWS: the region gives the URL, the instance the keys.
        missing = [key for key in missing if key not in ("metadata_url", "credentials")]
    if source == "cfn" and section.credential_file:
        missing = [key for key in missing if key != "credentials"]
    if missing:
        names = [
            " with ".join(_PAIRS[source]) if key == "credentials" else f"{source}.{key}"
            for key in missing
        ]
        places = "in the settings file or in the boot block"
        if "cfn.metadata_url" in names:
            places += f" (Heat's URL may also be in {section.heat_metadata_hint})"
        raise ConfigError(f"the {source} source needs {', '.join(names)}: set that {places}")
