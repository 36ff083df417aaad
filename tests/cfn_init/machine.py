"""A stand-in root to apply Init blocks to, and the archives and servers that they name."""

import io
import os
import stat
import tarfile
import zipfile

import pytest

from collectagent.cfn_init import AUTHENTICATION_KEY, INIT_KEY, apply
from collectagent.config.layers import from_person
from collectagent.config.loader import resolve
from collectagent.system.control import Control
from tests.fakes.messages import Reply

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


class Machine:
    def __init__(self, server):
        self.root, self.path, self.write = server.root, server.path, server.write
        self.sandbox, self.control = server.sandbox, Control()
        self.settings, self.logins, self.pages = {}, {}, {}
        self.sandbox.intercept = self._answer

    def apply(self, *, dry=False, **config):
        """What it did, as `verb item`."""
        return [f"{a.verb} {a.item}" for a in self.apply_init({"config": config}, dry=dry)]

    def apply_init(self, init, sets=("default",), **options):
        metadata = {INIT_KEY: init, AUTHENTICATION_KEY: self.logins}
        settings = resolve([from_person("the test", self.settings)])
        return apply(metadata, sets, settings, control=self.control, **options)

    def speak_heats_dialect(self):
        self.settings["cfn.dialect"] = "heat"

    def program(self, name, body=""):
        """A script that records its call, and then runs the body in the root."""
        script = f'#!/bin/sh\ncd {self.root}\necho "{name} $*" >> calls\n{body}\n'
        self.write(f"/usr/sbin/{name}", script, 0o755)

    def calls(self, *words):
        """Those since it was last asked: with any of the words, if some are given."""
        lines = self.read("/calls").splitlines() if self.path("/calls").exists() else []
        self.path("/calls").unlink(missing_ok=True)
        return [line for line in lines if not words or set(words) & set(line.split())]

    def read(self, name):
        return self.path(name).read_text()

    def mode(self, name):
        return stat.S_IMODE(self.path(name).lstat().st_mode)

    def snapshot(self):
        """Differs if anything at all has been touched, but for the lock and the record of calls."""
        paths = (path for path in self.root.rglob("*") if path.name not in ("lock", "calls"))
        return {path: (path.lstat().st_ino, path.lstat().st_ctime_ns) for path in paths}

    def tree(self, name):
        """The mode and the content of all that is below a directory, by its name there."""
        top, found = self.path(name), {}
        for path in top.rglob("*"):
            data = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            found[str(path.relative_to(top))] = stat.filemode(path.lstat().st_mode), data
        return found

    def serve(self, path, *replies):
        """Each is bytes, a reply, or a function of the request. The last is repeated."""
        self.pages[path] = list(replies)
        return self.sandbox.origin + path

    def _answer(self, request, _connection):
        if replies := self.pages.get(request.path):
            reply = replies.pop(0) if len(replies) > 1 else replies[0]
            reply = reply(request) if callable(reply) else reply
            return Reply(200, reply) if isinstance(reply, bytes) else reply
        return None


def tar(members, compression="gz"):
    """Each value is the content, or the fields of its TarInfo with the content as `data`."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, fields in members.items():
            fields = {"data": fields} if isinstance(fields, bytes) else dict(fields)
            data, info = fields.pop("data", b""), tarfile.TarInfo(name)
            for field, value in {"size": len(data), **fields}.items():
                setattr(info, field, value)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def symlink(target):
    return {"type": tarfile.SYMTYPE, "linkname": target}


def hardlink(target):
    return {"type": tarfile.LNKTYPE, "linkname": target}


def directory(mode=0o755):
    return {"type": tarfile.DIRTYPE, "mode": mode}


def zipped(members):
    """Each value is the content and its st_mode, which is None for a zip made on Windows."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, (data, mode) in members.items():
            info = zipfile.ZipInfo(name)
            info.create_system, info.external_attr = (3, mode << 16) if mode else (0, 0x20)
            archive.writestr(info, data)
    return buffer.getvalue()
