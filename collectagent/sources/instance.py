"""What the cloud says about the server itself: `ec2`, and Nova's key-value `metadata`."""

from __future__ import annotations

import abc
import contextlib
import os
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from collectagent.cloud.aws_instance import MetadataService
from collectagent.cloud.client import Cloud
from collectagent.cloud.reply import Refusal
from collectagent.config.settings import InstanceData
from collectagent.errors import DocumentError, Unavailable
from collectagent.metadata.document import Document, parse
from collectagent.sources.source import Answer, Memo, Source
from collectagent.system import host, process
from collectagent.system.files import explain, read_bounded
from collectagent.system.host import system_path
from collectagent.system.log import Complaints
from collectagent.system.output import Output

_MOST_REQUESTS = 500
_MOST_BYTES = 1024 * 1024
_DEEPEST = 10


class InstanceSource(Source):
    """Read once per boot, from the config drive or from the metadata service."""

    file_on_drive: str

    def __init__(self, settings: InstanceData, cloud: Cloud) -> None:
        self.target = f"{settings.metadata_url} {settings.config_drive}"
        self.address = f"{self.name}.metadata_url"
        self.settings = settings
        self.service = MetadataService(cloud.http, settings.metadata_url, settings.timeout)
        self._complaints = Complaints()

    def fetch(self, memo: Memo) -> Answer:
        boot = host.boot_id()
        if memo.get("boot") == boot:
            return Answer(None, memo)
        document, from_drive = self.read(memo)
        return Answer(self.select(document), {"boot": boot, "drive": from_drive})

    def read(self, memo: Memo) -> tuple[Document, bool]:
        """The document, and whether it is the drive's."""
        try:
            found = read_drive(self.file_on_drive, self.settings.config_drive)
        except Unavailable as error:
            if memo.get("drive"):  # The service words the same facts differently.
                raise
            self._complaints.say("drive", f"{error}; asking the metadata service instead")
            found = None
        return (self.ask(), False) if found is None else (found, True)

    @abc.abstractmethod
    def ask(self) -> Document: ...

    def select(self, found: Document) -> Document:
        return found


class NovaSource(InstanceSource):
    name = "nova"
    file_on_drive = "openstack/latest/meta_data.json"

    def read(self, memo: Memo) -> tuple[Document, bool]:
        """The service comes first: the drive is written once, and misses every later change."""
        if self.settings.config_drive:
            return super().read(memo)
        try:
            return self.ask(), False
        except Unavailable:
            if memo and not memo.get("drive"):  # The drive would take the data back in time.
                raise
            if (found := read_drive(self.file_on_drive, None)) is None:
                raise
            return found, True

    def ask(self) -> Document:
        reply = self.service.get(self.settings.metadata_url)
        reply.require_success()
        return reply.json()

    def select(self, found: Document) -> Document:
        own = found.get("meta")
        return own if isinstance(own, dict) else {}


class Ec2Source(InstanceSource):
    name = "ec2"
    file_on_drive = "ec2/latest/meta-data.json"
    optional = True

    def ask(self) -> Document:
        self._requests_left, self._bytes_left = _MOST_REQUESTS, _MOST_BYTES
        self._give_up_at = time.monotonic() + 10 * self.settings.timeout
        return self._directory(self.settings.metadata_url.rstrip("/") + "/", 0)

    def _directory(self, url: str, depth: int) -> Document:
        found: Document = {}
        for line in filter(None, map(str.strip, self._text(url, depth).splitlines())):
            numbered = re.match(r"(\d+)=", line)  # `0=name` is the directory `0/`.
            key = numbered[1] if numbered else line.rstrip("/")
            if key == "security-credentials":  # They are secret, and expire within hours.
                continue
            entry = url + quote(key, safe=":")
            try:
                if numbered or line.endswith("/"):
                    found[key] = self._directory(f"{entry}/", depth + 1)
                else:
                    found[key] = self._text(entry, depth)
            except Refusal as refusal:
                if refusal.status != 404:  # Services list entries that they have no value for.
                    raise
        return found

    def _text(self, url: str, depth: int) -> str:
        self._requests_left -= 1
        if self._requests_left < 0 or depth > _DEEPEST or time.monotonic() > self._give_up_at:
            raise Unavailable("the metadata service's listing does not come to an end")
        reply = self.service.get(url)
        reply.require_success()
        self._bytes_left -= len(reply.body)
        if self._bytes_left < 0:
            raise Unavailable("the metadata service's data is larger than the limit of 1 MiB")
        return reply.body.decode(errors="replace")


def read_drive(name: str, directory: Path | None) -> Document | None:
    """Read a file of Nova's config drive, or give None. It may be mounted at `directory`."""
    try:
        with contextlib.nullcontext(directory) if directory else _mounted() as top:
            return parse(read_bounded(top / name)) if top and (top / name).exists() else None
    except OSError as error:
        raise Unavailable(f"cannot read the config drive: {explain(error)}") from None
    except DocumentError as error:
        raise Unavailable(f"{name} on the config drive {error}") from None


@contextlib.contextmanager
def _mounted() -> Iterator[Path | None]:
    labels = (system_path(f"/dev/disk/by-label/{label}") for label in ("config-2", "CONFIG-2"))
    device = next((os.path.realpath(label) for label in labels if label.exists()), None)
    existing = _mount_point(device) if device else None
    if existing or not device:
        yield existing
        return
    point = tempfile.mkdtemp(prefix="collectagent-drive-")
    try:
        _run("mount", "-o", "ro", "-t", "iso9660,vfat", device, point)
        try:
            yield Path(point)
        finally:
            _run("umount", point)
    finally:
        with contextlib.suppress(OSError):
            os.rmdir(point)


def _mount_point(device: str) -> Path | None:
    for line in os.fsdecode(system_path("/proc/mounts").read_bytes()).splitlines():
        source, point, *_ = line.split()
        if os.path.realpath(source) == device:
            return Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), point))
    return None


def _run(*argv: str) -> None:
    output = Output()
    if problem := process.run(process.Command(argv, timeout=30), output, output).problem:
        raise Unavailable(f"{argv[0]} of the config drive {problem}: {output.text.strip()}")
