"""What `make dist` builds, a server for it, and the manual's commands that install it."""

import contextlib
import functools
import hashlib
import http.server
import os
import re
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from tests.interop.installing import install_once

PROJECT = Path(__file__).resolve().parents[2]
ELEMENT = PROJECT / "packaging/elements/collectagent"


class Files(NamedTuple):
    directory: Path
    url: str = ""

    def path(self, kind):
        (found,) = self.directory.glob(f"*.{kind}")
        return found

    def address(self, kind):
        return f"{self.url}/{self.path(kind).name}"

    def sha256(self, kind):
        return hashlib.sha256(self.path(kind).read_bytes()).hexdigest()


def built(tmp_path_factory, *formats):
    """Once for the whole run, however many workers ask."""
    top = tmp_path_factory.getbasetemp()
    top = top.parent if "PYTEST_XDIST_WORKER" in os.environ else top
    directory = top / "-".join(["dist", *formats])
    install_once(directory, [sys.executable, PROJECT / "packaging/build.py", directory, *formats])
    return Files(directory)


class _Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextlib.contextmanager
def served(files):
    handler = functools.partial(_Quiet, directory=files.directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield files._replace(url=f"http://127.0.0.1:{server.server_port}")
        finally:
            server.shutdown()


def documented_line(files, kind, case="install"):
    """The block of docs/installing.md with that mark, and the variables that it needs."""
    page = (PROJECT / "docs/installing.md").read_text()
    (block,) = re.findall(rf"<!-- {kind}: {case} -->\n```sh\n(.*?)\n```", page, re.S)
    return f"URL={files.address(kind)} SUM={files.sha256(kind)}\n{block}"
