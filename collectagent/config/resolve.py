"""From layers to settings: which layer wins, and which sources that leaves to poll."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from collectagent.config.layers import Layer
from collectagent.config.settings import Credential, Settings, defaults
from collectagent.errors import ConfigError
from collectagent.sources.catalog import KINDS, kind_of


def resolve(layers: Sequence[Layer]) -> Settings:
    """Layers come weakest first."""
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for layer in layers:
        values |= layer.values
        origins |= dict.fromkeys(layer.values, layer.origin)
    origins = {name: origin for name, origin in origins.items() if values[name] is not None}
    for kind in KINDS.values():
        if pair := [f"{kind.name}.{key}" for key in kind.credential_keys]:
            values = {name: value for name, value in values.items() if name not in pair}
            values[f"{kind.name}.credentials"] = _credentials(layers, *pair)
    sections = {name: kind.defaults for name, kind in KINDS.items() if kind.defaults is not None}
    settings = defaults()._replace(origins=origins, sections=sections)
    for name, value in values.items():
        section, _, key = name.partition(".")
        if value is None:
            continue
        inner = settings.section(section)._replace(**{key: value}) if key else value
        if section in sections:
            sections[section] = inner
        else:
            settings = settings._replace(**{section: inner})
    return settings


def active_sources(settings: Settings) -> list[str]:
    """The collectors that have something to read, in the order in which they merge."""
    named = list(dict.fromkeys(settings.collectors))
    remote = [name for name in named if kind_of(name).remote]
    chosen = [name for name in remote if KINDS[name].is_chosen(settings.section(name))]
    # A remote source that was meant but is not usable must not pass for "no remote source".
    meant = [name for name in remote if any(o.startswith(f"{name}.") for o in settings.origins)]
    for name in chosen or meant or (remote if "collectors" in settings.origins else []):
        _require_complete(name, settings)
    active = [name for name in named if name in chosen or name not in remote]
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
    kind = KINDS[source]
    if missing := kind.missing(settings.section(source)):
        pair = " with ".join(f"{source}.{key}" for key in kind.credential_keys)
        names = [pair if key == "credentials" else f"{source}.{key}" for key in missing]
        places = "in the settings file or in the boot block"
        if "cfn.metadata_url" in names:
            places += f" (Heat's URL may also be in {settings.cfn.heat_metadata_hint})"
        raise ConfigError(f"the {source} source needs {', '.join(names)}: set that {places}")
