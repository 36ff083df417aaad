"""os-collect-config's options. Each is a flag, a key in an INI file and a variable."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from collectagent import __version__
from collectagent.config.settings import METADATA_SERVICE

COLLECTORS = ("heat_local", "ec2", "cfn", "heat", "request", "local", "zaqar")
CACHEDIR = "/var/lib/os-collect-config"
FILE, DIRECTORY = "config_file", "config_dir"


class Option(NamedTuple):
    kind: Literal["text", "path", "number", "boolean"] = "text"
    default: Any = None
    help: str | None = None
    repeats: bool = False


_TEXT, _SWITCH, _TIMEOUT = Option(), Option("boolean", False), Option("number", 10.0)
_DEPLOYMENT_KEY = Option(default=["deployments"], help="a list to explode", repeats=True)
_LOGIN = dict.fromkeys(("auth_url", "user_id", "password", "project_id", "region_name"), _TEXT)
_SECTIONS = {
    "heat_local": {"path": Option("path", ["/var/lib/heat-cfntools/cfn-init-data"], repeats=True)},
    "local": {"path": Option("path", [f"{CACHEDIR}/local-data"], repeats=True)},
    "ec2": {
        "metadata_url": Option(default=f"{METADATA_SERVICE}/latest/meta-data"),
        "timeout": _TIMEOUT,
    },
    "cfn": {
        **dict.fromkeys(("metadata_url", "stack_name", "ca_certificate"), _TEXT),
        **dict.fromkeys(("access_key_id", "secret_access_key"), _TEXT),
        "path": Option(repeats=True),
        "heat_metadata_hint": Option("path", "/var/lib/heat-cfntools/cfn-metadata-server"),
        "deployment_key": _DEPLOYMENT_KEY,
        "timeout": _TIMEOUT,
    },
    "heat": {**_LOGIN, "stack_id": _TEXT, "resource_name": _TEXT},
    "request": {"metadata_url": _TEXT, "timeout": _TIMEOUT},
    "zaqar": {
        **_LOGIN,
        **dict.fromkeys(("queue_id", "ca_file"), _TEXT),
        **dict.fromkeys(("use_websockets", "ssl_certificate_validation"), _SWITCH),
    },
    "keystone": {"cache_dir": _TEXT, "cache_ttl": _TEXT},
    # Our own. The original passes over this section, so a server can go back to it.
    "collectagent": {
        "deployments": _SWITCH._replace(help="run software deployments, in heat-config's place"),
        "completion": _SWITCH._replace(help="signal completion-handle when the command succeeds"),
        "command_timeout": Option(help="end the command after this long, such as 2h"),
        "state_dir": Option("path", help="where `collectagent status` finds the state"),
    },
}
OPTIONS = {
    "collectors": Option(default=list(COLLECTORS), help="the sources, in order", repeats=True),
    "command": Option(help="run by /bin/sh on a change; without it, print the metadata"),
    "cachedir": Option("path", CACHEDIR, "where the command finds the metadata"),
    "backup_cachedir": Option("path", "/var/run/os-collect-config", "holds a copy of that"),
    "one_time": _SWITCH._replace(help="make one pass, and exit"),
    "force": _SWITCH._replace(help="make one pass, and run the command even without a change"),
    "print_only": _SWITCH._replace(help="print the metadata, and run nothing"),
    "print_cachedir": _SWITCH._replace(help="print the cache directory"),
    "polling_interval": Option("number", 30.0, "the longest pause between polls, in seconds"),
    "min_polling_interval": Option("number", 1.0, "the pause just after a change"),
    "splay": Option("number", 0.0, "wait up to this long before the first poll"),
    "deployment_key": _DEPLOYMENT_KEY,
    **dict.fromkeys(("debug", "use_syslog", "use_journal", "use_json"), _SWITCH),
    **dict.fromkeys(("log_file", "log_dir", "log_config_append", "log_date_format"), _TEXT),
    "syslog_log_facility": Option(default="LOG_USER"),
    **{f"{name}.{key}": option for name, keys in _SECTIONS.items() for key, option in keys.items()},
}
SECTIONS = tuple(_SECTIONS)
_OTHER_FLAGS = {
    "command": ["-c"],
    "polling_interval": ["-i"],
    "debug": ["-d"],
    "log_file": ["--logfile"],
    "log_dir": ["--logdir"],
}
_ODD_SPELLINGS = {
    "print_only": "print",
    **{key: key for key in ("ca_certificate", "cache_dir", "cache_ttl")},
}


class Argument(NamedTuple):
    name: str  # An option, FILE or DIRECTORY.
    value: Any


def parse_arguments(argv: Sequence[str]) -> list[Argument]:
    """Keep the arguments in their order, because a file that is named after a flag beats it."""
    given: list[Argument] = []

    class Note(argparse.Action):
        def __call__(self, _parser: Any, _space: Any, values: Any, _flag: Any = None) -> None:
            given.append(Argument(self.dest, self.const or values))

    parser = argparse.ArgumentParser(
        "os-collect-config",
        usage="%(prog)s [OPTION ...] [COLLECTOR ...]",
        description="Poll this server's metadata, and run a command when it changes.",
        epilog="Each switch has a twin that turns it off, such as --noone-time.",
    )
    add = parser.add_argument
    add("--version", action="version", version=f"collectagent {__version__}")
    add("--config-file", action=Note, help="in place of /etc/os-collect-config.conf")
    add("--config-dir", action=Note, help="in place of /etc/os-collect-config.conf.d")
    for name, option in OPTIONS.items():
        section, _, key = name.rpartition(".")
        prefix = f"--{section}-" if section else "--"
        word = _ODD_SPELLINGS.get(key, key.replace("_", "-"))
        flags = [*_OTHER_FLAGS.get(name, ()), prefix + word]
        if name == "collectors":
            add(name, nargs="*", action=Note, help=option.help)
        elif option.kind == "boolean":
            switch: dict[str, Any] = {"dest": name, "nargs": 0, "action": Note}
            add(*flags, const="true", help=option.help, **switch)
            add(f"{prefix}no{word}", const="false", help=argparse.SUPPRESS, **switch)
        else:
            add(*flags, dest=name, action=Note, metavar=key.upper(), help=option.help)
    parser.parse_args(argv)
    return [argument for argument in given if argument.value not in ([], None)]
