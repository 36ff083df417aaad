"""From layers to settings: which layer wins, and which sources that leaves to poll."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from collectagent.config.layers import PAIRS, Layer
from collectagent.config.settings import REMOTE_SOURCES, Credential, Settings, defaults
from collectagent.errors import ConfigError


def resolve(layers: Sequence[Layer]) -> Settings:
    """Put the layers together. They come weakest first."""
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for layer in layers:
        values |= layer.values
        origins |= dict.fromkeys(layer.values, layer.origin)
    origins = {name: origin for name, origin in origins.items() if values[name] is not None}
    for field, pair in PAIRS.items():
        values = {name: value for name, value in values.items() if name not in pair}
        values[field] = _credentials(layers, *pair)
    mistakes = tuple(text for layer in layers for text in layer.mistakes)
    settings = defaults()._replace(origins=origins, mistakes=mistakes)
    for name, value in values.items():
        section, _, key = name.partition(".")
        if value is not None:
            inner = settings.section(section)._replace(**{key: value}) if key else value
            settings = settings._replace(**{section: inner})
    return settings


def active_sources(settings: Settings) -> list[str]:
    """The collectors that have something to read, in the order in which they merge."""
    from collectagent.sources.catalog import KINDS  # It loads the HTTP libraries, which is slow.

    named = list(dict.fromkeys(settings.collectors))
    remote = [name for name in named if name in REMOTE_SOURCES]
    chosen = [name for name in remote if KINDS[name].is_chosen(settings.section(name))]
    # A remote source that was meant but is not usable must not pass for "no remote source".
    meant = [name for name in remote if any(o.startswith(f"{name}.") for o in settings.origins)]
    for name in chosen or meant or (remote if "collectors" in settings.origins else []):
        _require_complete(name, KINDS[name].missing(settings.section(name)), settings)
    active = [name for name in named if name in chosen or name not in remote]
    if settings.heat_local.merge:
        return active if "heat_local" in active else ["heat_local", *active]
    return [name for name in active if name != "heat_local" or not chosen]


def _credentials(layers: Sequence[Layer], name: str, secret: str) -> tuple[Credential, ...]:
    """List every layer's pair, the polled one first. Half a pair completes a weaker one."""
    found: list[Credential] = []
    seen: dict[str, Any] = {}
    for layer in sorted(layers, key=lambda layer: layer.polled):
        if own := {key: layer.values[key] for key in (name, secret) if layer.values.get(key)}:
            seen |= own
            if len(seen) == 2:
                found.append(Credential(seen[name], seen[secret]))
    return tuple(dict.fromkeys(reversed(found)))


def _require_complete(source: str, absent: Sequence[str], settings: Settings) -> None:
    if missing := [f"{source}.{key}" for key in absent]:
        names = [" with ".join(PAIRS.get(field, [field])) for field in missing]
        places = "in the settings file or in the boot block"
        if "cfn.metadata_url" in names:
            places += f" (Heat's URL may also be in {settings.cfn.heat_metadata_hint})"
        raise ConfigError(f"the {source} source needs {', '.join(names)}: set that {places}")
