"""Reading the places that settings come from, and deciding which of them wins."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from collectagent.config import layers, settings_file, values
from collectagent.config.layers import PAIRS, Layer
from collectagent.config.settings import (
    BLOCK,
    REMOTE_SOURCES,
    Credential,
    HeatLocal,
    Settings,
    defaults,
)
from collectagent.errors import ConfigError
from collectagent.metadata.document import Document, digest, merge
from collectagent.sources.files import read_document
from collectagent.system.cache import Cache
from collectagent.system.files import explain, read_bounded, version_of
from collectagent.system.log import Complaints
from collectagent.system.trust import require_trusted


class Loader:
    """Flags beat the file, which beats the polled block, which beats the boot block."""

    def __init__(self, file: Path | None = None, flags: Mapping[str, Any] | None = None) -> None:
        self.file = file and file.absolute()  # A daemon reloads it from another directory.
        self._flags = layers.from_person("the command line", flags or {})
        self._boot: Cache[tuple[str, Document]] = Cache()
        self._complaints = Complaints()
        self.reload()

    def reload(self) -> None:
        """Read the settings file again. If it is bad, the settings stay as they were."""
        self._own = self.own_layers()
        self.local = resolve(self._own)  # All that is known without reading any metadata.
        self._loaded: Cache[Settings] = Cache()

    def own_layers(self) -> list[Layer]:
        path, written = settings_file.read(self.file)
        return [layers.from_person(str(path), written, path.parent), self._flags]

    def load(self, polled: Document, boot_data: bool = True) -> Settings:
        """Boot data may be written after the agent has started, so it is looked at each time.

        Without `boot_data` it supplies no setting and is no source, as befits another server's.
        """
        block = self._read_boot()[1] if boot_data else {}
        hint = self.local.cfn.heat_metadata_hint
        made_from = polled, boot_data, block, hint and version_of(hint)
        return self._loaded.get(made_from, lambda: self._load(block, polled, boot_data))

    def boot_mark(self) -> str:
        """Digest the boot data, whatever its layout and its copies. Without any, give ""."""
        return self._read_boot()[0]

    def _load(self, block: Document, polled: Document, boot_data: bool) -> Settings:
        boot = layers.from_metadata(block, polled=False)
        stack = [boot, layers.from_metadata(polled, polled=True), *self._own]
        settings, hint = resolve(stack), self.local.cfn.heat_metadata_hint
        if hint and not settings.cfn.metadata_url and settings.cfn.path:
            settings = resolve([*stack, hint_layer(hint)])
        if not boot_data:
            others = tuple(name for name in settings.collectors if name != "heat_local")
            settings = settings._replace(heat_local=HeatLocal(()), collectors=others)
        for mistake in settings.mistakes:
            self._complaints.say(mistake, mistake)
        return settings

    def _read_boot(self) -> tuple[str, Document]:
        """Give the boot data's digest, and its block of settings."""

        def read() -> tuple[str, Document]:
            data = read_boot_data(self.local.heat_local.path)
            mark, block = ("", None) if data is None else (digest(data), data.get(BLOCK))
            return mark, block if isinstance(block, dict) else {}

        return self._boot.get(list(map(version_of, self.local.heat_local.path)), read)


def read_boot_data(paths: Sequence[Path]) -> Document | None:
    documents = [read_document(path) for path in paths if version_of(path)]
    return merge(documents) if documents else None


def hint_layer(hint: Path) -> Layer:
    try:
        written = read_bounded(hint).decode("utf-8-sig", errors="replace")
        require_trusted(hint)
    except FileNotFoundError:
        return Layer(str(hint), {})
    except OSError as error:
        raise ConfigError(f"cannot read {explain(error)}") from None
    try:
        url = values.url(written).rstrip("/")
    except ConfigError as error:
        raise ConfigError(f"{hint} {error}") from None
    has_version = urlsplit(url).path.endswith("/v1")
    return Layer(str(hint), {"cfn.metadata_url": url + ("/" if has_version else "/v1/")})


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
