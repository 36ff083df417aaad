"""Reading the places that settings come from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from collectagent.config import layers, settings_file, values
from collectagent.config.layers import Layer
from collectagent.config.resolve import resolve
from collectagent.config.settings import BLOCK, HeatLocal, Settings
from collectagent.errors import ConfigError
from collectagent.metadata.document import Document, digest
from collectagent.metadata.merge import merge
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
