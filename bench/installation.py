"""collectagent as users get it: a wheel in a virtual environment of its own, with bytecode."""

import atexit
import functools
import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.interop import peers
from tests.interop.installing import CACHE

_SOURCES = ("setup.cfg", "pyproject.toml", "README.md", "LICENSE")
_INSTALLERS = ("pip", "setuptools")


@functools.cache
def installed():
    """Its bin directory. On the peers' Python and in their cache, which every guest can see."""
    python = peers.installed() / "python"
    top = Path(tempfile.mkdtemp(prefix="bench-", dir=CACHE))
    atexit.register(shutil.rmtree, top)
    # A copy, because building leaves files behind, and reuses those that it finds.
    shutil.copytree(peers.PROJECT / "collectagent", top / "source/collectagent")
    for name in _SOURCES:
        shutil.copy(peers.PROJECT / name, top / "source")
    _run(python, "-m", "venv", top / "venv")
    # Wheels only, so this fails if any dependency would need a compiler.
    _run(top / "venv/bin/pip", "install", "--only-binary", ":all:", top / "source")
    return top / "venv/bin"


def footprint(bin_directory):
    """The packages there and their megabytes, bytecode included, without pip and setuptools."""
    (site,) = bin_directory.parent.glob("lib/python*/site-packages")
    found = importlib.metadata.distributions(path=[str(site)])
    packages = [package for package in found if package.metadata["Name"] not in _INSTALLERS]
    files = (file.locate() for package in packages for file in package.files)
    return len(packages), sum(file.stat().st_size for file in files if file.exists()) / 1e6


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"cannot install collectagent:\n{done.stderr}")
