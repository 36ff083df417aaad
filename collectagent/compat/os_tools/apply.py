"""os-apply-config: render templates from metadata files, or print one key."""

from __future__ import annotations

import argparse
import os
import re
import sys
from pathlib import Path
from typing import Any

from collectagent import __version__
from collectagent.compat.os_tools import logs
from collectagent.compat.os_tools.cache import read_value
from collectagent.errors import AgentError, ConfigError
from collectagent.metadata.document import Document, as_text, merge
from collectagent.system.control import Control
from collectagent.system.host import system_path
from collectagent.system.log import log, secrets, set_up
from collectagent.templates import changeset, tree

_NOT_A_BOOLEAN = 255
_TEMPLATE_ROOTS = (
    "/usr/libexec/os-apply-config/templates",
    "/opt/stack/os-apply-config/templates",
    "/opt/stack/os-config-applier/templates",
)
_FALLBACKS = (
    "/var/cache/heat-cfntools/last_metadata",
    "/var/lib/heat-cfntools/cfn-init-data",
    "/var/lib/cloud/data/cfn-init-data",
)
_LIST = "/var/lib/os-collect-config/os_config_files.json"
_BACKUP_LIST = "/var/run/os-collect-config/os_config_files.json"
_ADDRESS = r"[A-Za-z0-9/.:-]*"
_DEVICE = r"r\d+z\d+-[.-_a-z]+:%PORT%/[^,]+"
TYPES = {
    "default": r"[A-Za-z0-9_]*",
    "int": r"[0-9]+",
    "username": r"[A-Za-z0-9_-]+",
    "netaddress": _ADDRESS,
    "netdevice": _ADDRESS,
    "dsn": r"[a-zA-Z0-9]+://([a-zA-Z0-9+_-]+(:[^@]+)?)?(@?[a-zA-Z0-9/_.-]+)?(\?[a-zA-Z0-9=_-]+)?",
    "swiftdevices": rf"{_DEVICE}(,{_DEVICE})*,?",
    "raw": r"(?s:.*)",
}


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    if options.print_templates:
        print(options.templates)
        return 0
    set_up()
    if os.geteuid() == 0:
        logs.copy_to_file(system_path("/var/log/os-apply-config.log"))
    try:
        document = _metadata(options)
        if options.key:
            _print_key(document, options)
        elif options.boolean_key:
            value = _find(document, options.boolean_key)
            return int(not value) if isinstance(value, bool) else _NOT_A_BOOLEAN
        else:
            _install(document, options)
    except AgentError as error:
        log.error("%s", error)
        return 1
    return 0


def _metadata(options: argparse.Namespace) -> Document:
    named = [name for name in options.metadata or _listed(options.os_config_files) if name]
    for name in named:
        if not os.path.exists(name):
            log.warning("skipping the metadata file %s, which does not exist", name)
    files = filter(os.path.exists, [*options.fallback_metadata, *named])
    values = (read_value(Path(name)) for name in files)
    return merge(value for value in values if isinstance(value, dict))


def _listed(list_file: str) -> list[str]:
    if "OS_CONFIG_FILES" in os.environ:
        return os.environ["OS_CONFIG_FILES"].split(":")
    names = _read_list(Path(list_file))
    if not names and list_file == _default_list():
        return _read_list(system_path(_BACKUP_LIST))
    return names


def _read_list(path: Path) -> list[str]:
    names = read_value(path) if os.path.exists(path) else []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ConfigError(f"{path} must hold a JSON list of file names")
    return names


def _print_key(document: Document, options: argparse.Namespace) -> None:
    if options.boolean_key:
        log.warning("--boolean-key is ignored, because --key is given")
    if options.type not in TYPES:
        raise ConfigError(f"there is no --type {options.type}: use {', '.join(TYPES)}")
    if (value := _find(document, options.key)) is not None:
        _require_type(options.key, value, options.type)
    elif (value := options.key_default) is None:
        raise ConfigError(f"key {options.key} does not exist in the metadata")
    sys.stdout.buffer.write(as_text(value).encode(errors="replace") + b"\n")


def _install(document: Document, options: argparse.Namespace) -> None:
    secrets.learn("metadata", document)
    context = _subhash(document, options.subhash)
    directory, root, control = Path(options.templates), Path(options.output), Control()
    if not options.templates:  # Path would take it for the current directory.
        return
    with control.listening():
        files = tree.render(directory, context, root, control=control, as_original=True)
        if options.validate:  # The original's needs no right to write, and knows no validator.
            if any(file.attributes.validate for file in files):
                changeset.judge(files, control=control)
        else:
            for file, why in changeset.commit(files, remember=lambda _: None, control=control):
                verb = "deleting" if file.content is None else "writing"
                log.info("%s %s (%s)", verb, file.target, why)
    log.info("success")


def _default_templates() -> str:
    roots = [system_path(root) for root in _TEMPLATE_ROOTS]
    found = next(filter(os.path.isdir, roots), roots[0])
    return os.environ.get("OS_CONFIG_APPLIER_TEMPLATES", str(found))


def _default_list() -> str:
    return os.environ.get("OS_CONFIG_FILES_PATH", str(system_path(_LIST)))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "os-apply-config",
        description="Merge JSON metadata files, and render templates from them or print a key.",
    )
    add = parser.add_argument
    add("-t", "--templates", default=_default_templates(), help="the tree (%(default)s)")
    add("-o", "--output", default=str(system_path("/")), help="the root to write under")
    add("-m", "--metadata", nargs="*", action="extend", help="files, in place of OS_CONFIG_FILES")
    fallbacks = [str(system_path(name)) for name in _FALLBACKS]
    add("--fallback-metadata", nargs="*", default=fallbacks, help="files merged under the others")
    add("--os-config-files", default=_default_list(), help="a JSON list of metadata files")
    add("-v", "--validate", action="store_true", help="render, but write nothing")
    add("-s", "--subhash", default="", help="render from the map at this dotted key")
    add("--key", help="print the value at this dotted key")
    add("--type", default="default", help=f"what it must look like: {', '.join(TYPES)}")
    add("--key-default", help="printed if the key is missing or null")
    add("--boolean-key", help="exit 0 if it is true, 1 if it is false, and otherwise 255")
    add("--print-templates", action="store_true", help="print the tree's path")
    add("--version", action="version", version=f"collectagent {__version__}")
    return parser


def _find(document: Document, key: str) -> Any:
    """Find a value, or None. No dot can be escaped, and -1 is a list's last item."""
    value: Any = document
    for part in key.split("."):
        try:
            value = value[int(part) if isinstance(value, list) else part]
        except (LookupError, TypeError, ValueError):
            return None
    return value


def _require_type(key: str, value: Any, kind: str) -> None:
    """Scripts rely on the check seeing Python's spelling of the value. It may be a secret."""
    if not re.fullmatch(rf"(?:{TYPES[kind]})\n?", str(value)):
        raise ConfigError(f"the value of {key} is not of type {kind}: --type raw accepts anything")


def _subhash(document: Document, key: str) -> Document:
    for part in key.split(".") if key else ():
        if not isinstance(inner := document.get(part), dict):
            raise ConfigError(f"--subhash: {key} is not a map in the metadata")
        document = inner
    return document
