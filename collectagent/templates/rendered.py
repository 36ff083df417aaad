"""A file as it should be: how the one on disk differs, and putting it in place."""

from __future__ import annotations

import os
import stat
from pathlib import Path
from typing import NamedTuple

from collectagent.metadata.document import digest_bytes
from collectagent.system.files import explain, make_directory, remove_durably, write_atomically
from collectagent.templates.error import TemplateError

NEW_FILE_MODE = 0o644


class Attributes(NamedTuple):
    """What a control file sets. None leaves that as the target has it."""

    mode: int | None = None
    owner: int | None = None
    group: int | None = None
    allow_empty: bool = True


class Rendered(NamedTuple):
    name: str  # The absolute path as on the server, whatever the root.
    target: Path
    content: bytes | None  # None if the file must not exist.
    attributes: Attributes = Attributes()

    @property
    def digest(self) -> str:
        if self.content is None:
            return digest_bytes(b"absent")
        mode, owner, group, _ = self.attributes
        return digest_bytes(f"{mode} {owner} {group}\n".encode() + self.content)

    def difference(self) -> str:
        """A few words on what `write` would change, or none."""
        found = self._on_disk()
        if self.content is None:
            return "removed" if found else ""
        if not found:
            return "new"
        if self.target.is_symlink() or not stat.S_ISREG(found.st_mode):
            return "not a regular file"
        mode, owner, group = self._wanted(found)
        differences = {
            "content": found.st_size != len(self.content) or self._read() != self.content,
            f"mode {stat.S_IMODE(found.st_mode):04o} to {mode:04o}": (
                stat.S_IMODE(found.st_mode) != mode
            ),
            f"owner {found.st_uid} to {owner}": found.st_uid != owner,
            f"group {found.st_gid} to {group}": found.st_gid != group,
        }
        return ", ".join(words for words, differs in differences.items() if differs)

    def write(self) -> None:
        try:
            if self.content is None:
                remove_durably(self.target)
                return
            mode, owner, group = self._wanted(self._on_disk())
            make_directory(self.target.parent, 0o755)
            write_atomically(self.target, self.content, mode, (owner, group))
        except OSError as error:
            raise TemplateError(f"template {self.name}: cannot write {explain(error)}") from None

    def _wanted(self, found: os.stat_result | None) -> tuple[int, int, int]:
        kept = (
            (stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid)
            if found
            else (NEW_FILE_MODE, -1, -1)
        )
        mode, owner, group = (
            old if new is None else new for old, new in zip(kept, self.attributes[:3])
        )
        return mode, owner, group

    def _on_disk(self) -> os.stat_result | None:
        try:
            return self.target.stat()
        except OSError:
            return None

    def _read(self) -> bytes | None:
        try:
            return self.target.read_bytes()
        except OSError:
            return None
