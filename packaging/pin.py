"""Rewrites requirements.txt with the newest libraries that setup.cfg and Python 3.9 allow."""

import configparser
import json
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
PINS = HERE / "requirements.txt"
# One platform, so that every builder gets the same files. No compiled file is shipped.
WHEELS = ("--only-binary=:all:", "--python-version=3.9", "--platform=manylinux2014_x86_64")
UNUSED = ("lockfile",)  # python-daemon requires it, for a module that is never imported.


def needed():
    setup = configparser.ConfigParser()
    setup.read(HERE.parent / "setup.cfg")
    return setup["options"]["install_requires"].strip().splitlines()


def main():
    pip = [sys.executable, "-m", "pip", "install", "-q", "--dry-run", "--ignore-installed"]
    report = subprocess.check_output([*pip, "--target=-", "--report=-", *WHEELS, *needed()])
    lines = []
    for library in json.loads(report)["install"]:
        name, version = library["metadata"]["name"].lower(), library["metadata"]["version"]
        digest = library["download_info"]["archive_info"]["hashes"]["sha256"]
        if name not in UNUSED:
            lines.append(f"{name}=={version} --hash=sha256:{digest}\n")
    PINS.write_text("# What `make dist` ships. `make pins` rewrites it.\n" + "".join(sorted(lines)))


if __name__ == "__main__":
    main()
