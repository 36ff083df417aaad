"""A file as it should be: how the one on disk differs, and putting it in place."""

from __future__ import annotations

import contextlib
import os
import stat
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from collectagent.metadata.document import TOO_BIG, digest_bytes
from collectagent.system import files, xattrs
from collectagent.templates import target
from collectagent.templates.error import TemplateError

NEW_FILE_MODE = 0o644
IN_PLACE = "in-place"


class Attributes(NamedTuple):
    """What a control file sets. None leaves that as the target, or the settings, have it."""

    mode: int | None = None
    owner: int | None = None
    group: int | None = None
    allow_empty: bool = True
    validate: tuple[str, ...] = ()
    missing_keys: str | None = None
    write: str = "replace"


class Rendered(NamedTuple):
    name: str  # The absolute path as on the server, whatever the root.
    target: Path
    content: bytes | None  # None if the file must not exist.
    attributes: Attributes = Attributes()
    warnings: tuple[str, ...] = ()  # About missing keys. They hold no value.
    # Only an image from `as_found` has these.
    extended: Mapping[str, bytes] | None = None
    is_link: bool = False  # Then the content is where it leads.

    @property
    def digest(self) -> str:
        if self.content is None:
            return digest_bytes(b"absent")
        mode, owner, group = self.attributes[:3]
        return digest_bytes(f"{mode} {owner} {group}\n".encode() + self.content)

    @property
    def in_place(self) -> bool:
        return self.attributes.write == IN_PLACE

    def difference(self) -> str:
        """A few words on what `write` would change, or none."""
        if self.is_link:
            return "" if self._link() == self.content else "link"
        found = target.status(self.target)
        if self.content is None:
            return "removed" if found else ""
        if not found:
            return "new"
        if self._link() or not stat.S_ISREG(found.st_mode):
            return "not a regular file"
        mode, (owner, group) = self.access()
        differences = {
            "content": (
                found.st_size != len(self.content) or target.content(self.target) != self.content
            ),
            f"mode {stat.S_IMODE(found.st_mode):04o} to {mode:04o}": (
                stat.S_IMODE(found.st_mode) != mode
            ),
            f"owner {found.st_uid} to {owner}": found.st_uid != owner,
            f"group {found.st_gid} to {group}": found.st_gid != group,
        }
        return ", ".join(words for words, differs in differences.items() if differs)

    def write(self) -> None:
        with self.failing_to("write"):
            path, (mode, owner) = self.destination(), self.access()
            if self.content is None:
                files.remove_durably(path)
            elif self.in_place and path.exists():
                files.write_in_place(path, self.content, mode, owner)
            else:
                target.make_parents(path, PurePath(self.name), self.attributes.owner)
                if self.is_link:
                    files.link_atomically(path, os.fsdecode(self.content), owner)
                else:
                    files.write_atomically(path, self.content, mode, owner, self.extended)

    def destination(self) -> Path:
        """The file that a write changes."""
        return target.follow(self.target) if self.in_place else self.target

    def access(self) -> tuple[int, tuple[int, int]]:
        """The mode, and the owner and group, that a write gives it."""
        found = target.status(self.target)
        kept = (
            (stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid)
            if found and stat.S_ISREG(found.st_mode)
            else (NEW_FILE_MODE, -1, -1)
        )
        mode, owner, group = (
            old if new is None else new for old, new in zip(kept, self.attributes[:3])
        )
        return mode, (owner, group)

    def as_found(self) -> Rendered:
        """What is at the target now. Writing that later undoes whatever was written since."""
        image = Rendered(self.name, self.target, None, Attributes(write=self.attributes.write))
        with self.failing_to("keep a copy of"):
            path, link = self.destination(), self._link()
            found = path.lstat() if link else target.status(path)
            if not found or not (link or stat.S_ISREG(found.st_mode)):
                return image
            if (content := link or target.content(path)) is None:
                why = TOO_BIG if os.access(path, os.R_OK) else "cannot be read"
                raise TemplateError(f"no copy can be kept of {path}, which {why}")
        mode = stat.S_IMODE(found.st_mode)
        return image._replace(
            content=content,
            attributes=image.attributes._replace(mode=mode, owner=found.st_uid, group=found.st_gid),
            extended=None if link else xattrs.read(path),
            is_link=bool(link),
        )

    def to_json(self) -> dict[str, Any]:
        """All that writing it needs. It is stored, so its keys never change. It holds secrets."""
        return {
            "name": self.name,
            "target": str(self.target),
            "content": None if self.content is None else b64encode(self.content).decode(),
            "mode": self.attributes.mode,
            "owner": self.attributes.owner,
            "group": self.attributes.group,
            "write": self.attributes.write,
            "extended": self.extended
            and {name: b64encode(value).decode() for name, value in self.extended.items()},
            "is_link": self.is_link,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Rendered:
        """ValueError if it is not what `to_json` gave."""
        try:
            content, extended = stored["content"], stored["extended"]
            access = (stored[key] for key in ("mode", "owner", "group"))
            mode, owner, group = (None if number is None else int(number) for number in access)
            return cls(
                str(stored["name"]),
                Path(stored["target"]),
                None if content is None else b64decode(content, validate=True),
                Attributes(mode, owner, group, write=stored["write"]),
                extended=extended and {name: b64decode(text) for name, text in extended.items()},
                is_link=bool(stored["is_link"]),
            )
        except (KeyError, TypeError, AttributeError):
            raise ValueError("not a stored file") from None

    @contextlib.contextmanager
    def failing_to(self, verb: str) -> Iterator[None]:
        """Whatever goes wrong inside is told as this template's failure."""
        try:
            yield
        except OSError as error:
            raise TemplateError(
                f"template {self.name}: cannot {verb} {files.explain(error)}"
            ) from None
        except TemplateError as error:
            raise TemplateError(f"template {self.name}: {error}") from None

    def _link(self) -> bytes | None:
        """Where the target leads, if it is a link that a write would replace."""
        if self.in_place or not os.path.islink(self.target):
            return None
        return os.readlink(bytes(self.target))
