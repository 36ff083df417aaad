"""Reading cfn-hup.conf, hooks.conf and hooks.d."""

from __future__ import annotations

import configparser
import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from collectagent.compat.cfn.hup_paths import Place, parse_place, services_of
from collectagent.config import values
from collectagent.errors import ConfigError
from collectagent.system.files import MOST_SETTINGS, explain, is_leftover, read_settings_text
from collectagent.system.log import log
from collectagent.system.trust import require_trusted

T = TypeVar("T")

MAIN_FILE = "cfn-hup.conf"
TRIGGERS = ("post.add", "post.update", "post.remove")
RESTARTED = "service.restarted"
_UNSUPPORTED = {
    "on.command": "the SQS command channel is not supported",
    RESTARTED: "only Heat's cfn-hup restarts services: for that, set cfn.dialect to heat",
}
_SETTINGS = {
    "stack": "cfn.stack_name",
    "region": "cfn.region",
    "url": "cfn.metadata_url",
    "role": "cfn.role",
    "credential-file": "cfn.credential_file",
    "http-proxy": "http_proxy",
    "https-proxy": "https_proxy",
    "timeout": "hook_timeout",
    "state-dir": "state_dir",
}
_MAIN_KEYS = (*_SETTINGS, "interval", "umask", "verbose", "completion-handle")
_HOOK_KEYS = ("triggers", "path", "action", "runas", "timeout")
_FOR_SQS = ("multi-threaded", "sqs-url", "send-result", "singleton")
_MOST_NESTED = 10  # As in ConfigParser.
_MOST_EXPANDED = 4 * MOST_SETTINGS
_REFERENCE = re.compile(r"%%|%\(([^()]+)\)s")
_KEY = re.compile(r"([^=:]*)[=:]")


class Action(NamedTuple):
    name: str
    triggers: frozenset[str]
    place: Place
    command: str  # Empty for the one that starts a resource's stopped services.
    user: str
    timeout: float | None

    @property
    def key(self) -> str:
        """The real tool's metadata_db.json knows the action by this."""
        return f"{self.name}|{self.place.written}"


class Config(NamedTuple):
    file: Path
    settings: Mapping[str, Any]  # By the agent's names for them.
    actions: list[Action]
    handle: Place | None
    umask: int
    verbose: bool


def read(directory: Path, hooks_d: Path, dialect: str) -> Config:
    main_file = directory / MAIN_FILE
    sections = _sections([main_file])
    name = next((name for name in sections if name.strip().lower() == "main"), "")
    main = _Section(f"{main_file}, [main]", sections.pop(name, {}))
    if not main.text("stack"):
        raise ConfigError(f"{main_file} needs a [main] section with a line stack=NAME")
    files = _hook_files(directory, hooks_d)
    if dialect == "heat":
        files.insert(0, main_file)
    elif sections:
        log.warning("%s: only [main] counts here: move any hook to hooks.conf", main_file)
    hooks = {n: s for n, s in _sections(files).items() if dialect != "heat" or n != name}
    actions = [action for name, keys in hooks.items() for action in _actions(name, keys, dialect)]
    _warn_of_slips(dict.fromkeys([main_file, *files]))
    if not actions:
        raise ConfigError(f"there is no valid hook in {directory / 'hooks.conf'} or {hooks_d}")
    settings: dict[str, Any] = {setting: main.text(key) for key, setting in _SETTINGS.items()}
    if settings["cfn.role"]:
        del settings["cfn.credential_file"]
    settings["polling_interval"] = main.read("interval", _minutes, 15 * 60.0)
    handle = main.read("completion-handle", parse_place, None)
    umask, verbose = main.read("umask", _umask, 0o022), main.read("verbose", values.boolean, False)
    actions = _with_restarts(actions) if dialect == "heat" else actions
    return Config(main_file, settings, actions, handle, umask, verbose)


class _Section(NamedTuple):
    where: str
    keys: Mapping[str, str]

    def text(self, key: str) -> str:
        """Read a value without its comment or its quotes. An action is never read this way."""
        written = re.sub(r"[ \t][;#].*", "", self.keys.get(key, "")).strip()
        return re.sub(r"""^(["'])(.*)\1$""", r"\2", written)

    def read(self, key: str, reader: Callable[[str], T], default: T) -> T:
        try:
            return reader(self.text(key)) if self.text(key) else default
        except ConfigError as error:
            raise ConfigError(f"{self.where}: {key}: {error}") from None


def _actions(name: str, keys: Mapping[str, str], dialect: str) -> Iterator[Action]:
    """One for the changes of its path and one for restarts, if it has such triggers."""
    section = _Section(f"hook [{name}]", keys)
    if missing := [key for key in ("triggers", "path", "action") if not keys.get(key)]:
        log.error("%s is skipped: it has no %s", section.where, " and no ".join(missing))
        return
    triggers = frozenset(section.text("triggers").lower().replace(",", " ").split())
    known = {*TRIGGERS, RESTARTED} if dialect == "heat" else set(TRIGGERS)
    for trigger in sorted(triggers - known):
        reason = _UNSUPPORTED.get(trigger, f"the triggers are {', '.join(sorted(known))}")
        log.error("%s never runs for %s: %s", section.where, trigger, reason)
    if not triggers & known:
        return
    try:
        place = parse_place(section.text("path"), whole_resource=dialect == "heat")
    except ConfigError as error:
        raise ConfigError(f"{section.where}: path: {error}") from None
    timeout = section.read("timeout", values.interval, None)
    action = Action(name, triggers, place, keys["action"], section.text("runas"), timeout)
    if RESTARTED in triggers & known:
        yield action._replace(name=f"{name} ({RESTARTED})", place=services_of(place.resource))
    if triggers & set(TRIGGERS):
        yield action


def _with_restarts(actions: list[Action]) -> list[Action]:
    """Heat's tool starts the stopped services of each resource that any hook names."""
    resources = dict.fromkeys(action.place.resource for action in actions)
    starts = [
        Action(f"services of {r}", frozenset(), services_of(r), "", "", None) for r in resources
    ]
    return [*starts, *actions]


def _hook_files(directory: Path, hooks_d: Path) -> list[Path]:
    try:
        listed = sorted(hooks_d.iterdir()) if hooks_d.is_dir() else []
        found = (directory / "hooks.conf", *listed)
        return [path for path in found if path.is_file() and not is_leftover(path.name)]
    except OSError as error:
        raise ConfigError(f"cannot read {explain(error)}") from None


def _sections(files: Iterable[Path]) -> dict[str, Mapping[str, str]]:
    """Sections of one name merge key by key, and the later wins."""
    parser = configparser.ConfigParser(strict=False, interpolation=None)
    parser.optionxform = _normal  # type: ignore[method-assign, assignment]
    for path in files:
        try:
            parser.read_file(_lines(path))
        except configparser.MissingSectionHeaderError as error:
            raise ConfigError(f"{path}, line {error.lineno}: a [section] must come first") from None
        except configparser.ParsingError as error:
            raise ConfigError(
                f"{path}, line {error.errors[0][0]}: write key=value, "
                "and indent a line that continues the one above"
            ) from None
    expander = _Expander()
    return {name: expander.expand(name, parser[name]) for name in parser.sections()}


def _warn_of_slips(files: Iterable[Path]) -> None:
    """Warn of the lines that the real tools take in silence, though not as they were meant."""
    texts = {path: _lines(path) for path in files}
    lines = (line for text in texts.values() for line in text)
    used = {_normal(name) for line in lines for name in _REFERENCE.findall(line)}
    for path, text in texts.items():
        for number, section, key, joined_to in _keys_in(text):
            known = {"main": _MAIN_KEYS, "default": (*_MAIN_KEYS, *_HOOK_KEYS)}.get(
                section.strip().lower(), _HOOK_KEYS
            )
            if joined_to and key in known:
                slip = f"is indented, so it is only a part of {joined_to}: remove the indent"
            elif not (joined_to or key in known or key in _FOR_SQS or key in used):
                slip = f"is no key of [{section}], and is passed over"
                slip += "".join(f": is it {k}?" for k in difflib.get_close_matches(key, known, 1))
            else:
                continue
            log.warning("%s, line %d: %s %s", path, number, key, slip)


def _keys_in(lines: list[str]) -> Iterator[tuple[int, str, str, str]]:
    """Yield what looks like a key: its line's number, its section, it, and the key it continues."""
    section, current, depth = "", "", 0
    for number, line in enumerate(lines, 1):
        text, indent = line.strip(), len(line) - len(line.lstrip())
        if not text or text.startswith(("#", ";")):
            continue
        written = _KEY.match(text)
        if current and indent > depth:
            if written and written[1].islower():  # PATH= is for the shell.
                yield number, section, _normal(written[1].strip()), current
        elif header := configparser.ConfigParser.SECTCRE.match(text):
            section, current = header["header"], ""
        elif written:
            current, depth = _normal(written[1].strip()), indent
            yield number, section, current, ""


def _lines(path: Path) -> list[str]:
    try:
        require_trusted(path)
    except OSError as error:
        raise ConfigError(f"cannot read {explain(error)}") from None
    return read_settings_text(path).split("\n")


class _Expander:
    """`%(key)s` and `%%` as in ConfigParser, but any other `%` is itself, as `date +%s` needs."""

    def __init__(self) -> None:
        self._room = _MOST_EXPANDED

    def expand(self, name: str, section: Mapping[str, str]) -> dict[str, str]:
        done: dict[str, str] = {}

        def value(*trail: str) -> str:
            if trail[-1] not in done:
                done[trail[-1]] = _REFERENCE.sub(lambda m: replace(m, trail), section[trail[-1]])
            self._room -= len(done[trail[-1]]) + 32  # An empty one takes time too.
            if self._room < 0 or len(trail) > _MOST_NESTED + 1:
                raise ConfigError(
                    f"[{name}]: {trail[0]}: its %(key)s references are past the limits of "
                    f"{_MOST_NESTED} levels and 4 MiB in all: write the value out"
                )
            return done[trail[-1]]

        def replace(match: re.Match[str], trail: tuple[str, ...]) -> str:
            key = _normal(match[1] or "")
            if key in trail:
                raise ConfigError(f"{match[0]} is defined by itself: write %% for a percent sign")
            if key in section and len(trail) <= _MOST_NESTED + 1:
                return value(*trail, key)
            return match[0].replace("%%", "%")

        return {key: value(key) for key in section}


def _normal(key: str) -> str:
    return key.lower().replace("_", "-")


def _minutes(text: str) -> float:
    return values.interval(text if text[-1].isalpha() else f"{text}m")


def _umask(text: str) -> int:
    if not re.fullmatch(r"0*[0-7]{1,3}", text):
        raise ConfigError(f"{text!r} is not an octal number up to 0777")
    return int(text, 8)
