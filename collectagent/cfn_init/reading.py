"""Reading the Init and Authentication keys: what is wrong is an error, what is odd a warning."""

from __future__ import annotations

import base64
import contextlib
import difflib
import json
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from collectagent.cfn_init.model import (
    AUTHENTICATION_KEY,
    INIT_KEY,
    PACKAGE_MANAGERS,
    SERVICE_MANAGERS,
    Command,
    CommandLine,
    Config,
    File,
    InitError,
    Login,
    Service,
    Trigger,
    User,
)
from collectagent.system.log import mask, secrets

SETS = "configSets"
SERVICE_NAME = re.compile(r"\w[\w.:@+\\-]*", re.ASCII)  # Never an option, a path or a pattern.

_MOST_WARNINGS = 100
_TRUE = ("true", "yes", "y", "1")
_OWN_KEYS = (INIT_KEY, AUTHENTICATION_KEY)
_TRIGGERS = ("groups", "users", "sources", "files", "commands")
_FILE_KEYS = (
    *("content", "source", "encoding", "context"),
    *("mode", "owner", "group", "authentication"),
)
_COMMAND_KEYS = (
    *("command", "test", "env", "cwd", "ignoreErrors"),
    *("runas", "defaults", "waitAfterCompletion"),
)
_LOGIN_KEYS = {
    "basic": ("username", "password", "uris"),
    "s3": ("accessKeyId", "secretKey", "buckets", "roleName"),
}
_QUOTED_LITERAL = re.compile(r'(?:: |\[|, )"(?:true|false|-?(?:0|[1-9]\d*)(?:\.\d+)?)"(?!:)')

T = TypeVar("T")


class Entry:
    """A value, which knows where it stands and so can say what is wrong with it."""

    def __init__(self, value: Any, place: str, warnings: list[str] | None = None) -> None:
        self.value, self.place = value, place
        self._warnings = warnings

    def __getitem__(self, key: str) -> Entry:
        return self._inside(key, self.map().get(key))

    def error(self, problem: str) -> InitError:
        return InitError(f"{self.place} {problem}")

    def warn(self, problem: str, word: str = "", known: Iterable[str] = ()) -> None:
        if self._warnings is not None and len(self._warnings) < _MOST_WARNINGS:
            self._warnings.append(f"{self.place} {problem}{suggestion(word, known)}")

    def map(self) -> Mapping[str, Any]:
        if self.value and not isinstance(self.value, dict):
            raise self.error("must be a map of names to values")
        return self.value or {}

    def expect(self, known: Collection[str], kind: str = "key") -> None:
        for key in self.map():
            if key not in known:
                self[key].warn(f"is not a known {kind}, and is passed over", key, known)

    def each(self, read: Callable[[str, Entry], T]) -> dict[str, T]:
        """A search for warnings goes on past an error."""
        found = {}
        for name in self.map():
            with contextlib.suppress(*(() if self._warnings is None else (InitError,))):
                found[name] = read(self._inside(name, name).text(), self[name])
        return found

    def text(self) -> str:
        """CloudFormation turns numbers and flags into strings. Heat and files do not."""
        if isinstance(self.value, (dict, list)):
            raise self.error("must be a string")
        if not isinstance(self.value, str):
            return "" if self.value is None else json.dumps(self.value)
        if re.search("[\0\ud800-\udfff]", self.value):
            raise self.error("has a NUL, or half of a Unicode character")
        return self.value

    def texts(self) -> list[str]:
        values = self.value if isinstance(self.value, list) else [self.value]
        return [Entry(value, self.place).text() for value in values]

    def words(self) -> list[str]:
        """Read texts that can safely be a program's arguments."""
        words = [word for word in map(str.strip, self.texts()) if word]
        if any(word.startswith("-") for word in words):
            raise self.error("must not begin with a dash")
        return words

    def flag(self) -> bool | None:
        if self.value is None:
            return None
        word = str(self.value).strip().lower()
        if word not in (*_TRUE, "false", "no", "n", "0"):
            self.warn("counts as false: write true or false")
        return word in _TRUE

    def id(self) -> int | None:
        if (text := self.text().strip()) and not re.fullmatch("[0-9]{1,10}", text):
            raise self.error("must be a whole number")
        return int(text) if text else None

    def line(self) -> CommandLine:
        return self.texts() if isinstance(self.value, list) else self.text()

    def _inside(self, key: str, value: Any) -> Entry:
        return Entry(value, f"{self.place}: {key}", self._warnings)


def suggestion(word: str, known: Iterable[str]) -> str:
    names = {name.lower(): name for name in known}
    alike = difflib.get_close_matches(word.lower()[:200], names, n=1)
    return f": did you mean {names[alike[0]]}?" if alike else ""


def warnings_for(metadata: Mapping[str, Any]) -> list[str]:
    """Warn about every config, whether or not a set names it. Errors are left for `apply`."""
    learn_secrets(metadata)
    found: list[str] = []
    logins: Collection[str] = ()
    with contextlib.suppress(InitError):
        logins = read_logins(metadata, found)
    init = metadata.get(INIT_KEY)
    for name, written in init.items() if isinstance(init, dict) else ():
        if name != SETS and name.lower() in (SETS.lower(), SETS.lower()[:-1]):
            found.append(f"{name} is taken for a config: did you mean {SETS}?")
        elif name != SETS:
            with contextlib.suppress(InitError):
                _check_references(entry := Entry(written, name, found), read_config(entry), logins)
    return [mask(warning) for warning in found]


def learn_secrets(metadata: Mapping[str, Any]) -> None:
    """Learn only what may be secret, or the owner of every authorized_keys would be masked."""
    values: list[Any] = [{k: v for k, v in metadata.items() if k not in _OWN_KEYS}]
    values += (login for _, login in _maps_in(metadata.get(AUTHENTICATION_KEY)))
    for _, config in _maps_in(metadata.get(INIT_KEY)):
        values += (command for _, command in _maps_in(config.get("commands")))
        for path, file in _maps_in(config.get("files")):
            values += ({path: file.get("content")}, file.get("context"), file.get("source"))
    secrets.learn("cfn-init", {"values": values})


def _maps_in(value: Any) -> Iterator[tuple[str, Mapping[str, Any]]]:
    children = value.items() if isinstance(value, dict) else ()
    return ((name, child) for name, child in children if isinstance(child, dict))


def read_logins(metadata: Mapping[str, Any], warnings: list[str] | None = None) -> dict[str, Login]:
    entries = Entry(metadata.get(AUTHENTICATION_KEY), AUTHENTICATION_KEY, warnings)
    return {name: login for name, login in entries.each(_login).items() if login}


def _login(name: str, entry: Entry) -> Login | None:
    """A mistake in an entry fails only the downloads that use it."""
    login = Login(name)
    try:
        if (kind := entry["type"].text().strip().lower()) not in _LOGIN_KEYS:
            entry.warn("is passed over, because its type is neither basic nor S3")
            return None
        entry.expect(("type", *_LOGIN_KEYS[kind]))
        user, secret, scope, *_ = (entry[key] for key in _LOGIN_KEYS[kind])
        login = Login(name, kind, scope.words())
        return login._replace(user=user.text(), secret=secret.text(), role=entry["roleName"].text())
    except InitError as error:
        entry.warn(f"cannot be used ({str(error).removeprefix(f'{entry.place}: ')})")
        return login._replace(fault=str(error))


def read_config(entry: Entry) -> Config:
    entry.expect(("packages", *_TRIGGERS, "services"), "section")
    packages, services = entry["packages"], entry["services"]
    packages.expect(PACKAGE_MANAGERS, "package manager")
    services.expect(SERVICE_MANAGERS, "service manager")
    return Config(
        entry.place,
        {m: wanted for m in PACKAGE_MANAGERS if (wanted := packages[m].each(_versions))},
        entry["groups"].each(_group),
        entry["users"].each(_user),
        entry["sources"].each(_source),
        entry["files"].each(_file),
        entry["commands"].each(lambda _, command: read_command(command)),
        [each for m in services.map() if m in SERVICE_MANAGERS for each in _services(m, services)],
    )


def _require_word(name: str, entry: Entry) -> None:
    if not name.strip() or name.lstrip().startswith("-"):
        raise entry.error("has a name that is empty or begins with a dash")


def _versions(name: str, entry: Entry) -> list[str]:
    _require_word(name, entry)
    if isinstance(entry.value, float):
        entry.warn("has a number for its version, and 1.10 is read as 1.1: put it in quotes")
    return entry.words() if entry.value else []


def _group(name: str, entry: Entry) -> int | None:
    _require_word(name, entry)
    entry.expect(["gid"])
    return entry["gid"].id()


def _user(name: str, entry: Entry) -> User:
    _require_word(name, entry)
    entry.expect(("uid", "groups", "homeDir"))
    return User(entry["uid"].id(), entry["groups"].words(), entry["homeDir"].text())


def _source(_directory: str, entry: Entry) -> str:
    if not (archive := entry.text().strip()):
        raise entry.error("needs the URL or the path of an archive")
    return archive


def _file(path: str, entry: Entry) -> File:
    entry.expect(_FILE_KEYS)
    if not path.startswith("/"):
        raise entry.error("must be an absolute path")
    mode, written = _mode(entry["mode"]), entry["content"].value
    owner, group, login = (entry[k].text().strip() for k in ("owner", "group", "authentication"))
    file = File(None, "", None, "", mode and stat.S_IMODE(mode), owner, group, login)
    if mode and stat.S_ISLNK(mode):
        if not (target := entry["content"].text()):
            raise entry.error("is a symlink by its mode, and needs its target as content")
        return file._replace(link=target)
    context = None if entry["context"].value is None else entry["context"].map()
    if not written and (source := entry["source"].text().strip()):
        return file._replace(source=source, context=context)
    if written is None:
        raise entry.error("needs content or a source")
    if not isinstance(written, str):
        return file._replace(content=_json_content(entry["content"]))
    encoding = entry["encoding"].text()
    if encoding not in ("", "plain", "base64"):
        entry["encoding"].warn("counts as plain", encoding, ["base64"])
    try:
        if encoding == "base64":
            return file._replace(content=base64.b64decode(written))
        return file._replace(content=written.encode(), context=context)
    except ValueError:
        kind = "base64" if encoding == "base64" else "Unicode"
        raise entry["content"].error(f"is not valid {kind}") from None


def _mode(entry: Entry) -> int | None:
    if entry.value is None:
        return None
    if not isinstance(entry.value, str):
        raise entry.error('must be in quotes, as in "000644", since YAML reads 0644 as 420')
    if not re.fullmatch("0*[01]?[0-7]{1,5}", entry.value.strip()):
        raise entry.error('must be octal, as in "000644", or "120777" for a symlink')
    return int(entry.value, 8)


def _json_content(entry: Entry) -> bytes:
    text = json.dumps(entry.value)
    if _QUOTED_LITERAL.search(text):
        entry.warn(
            "has a number or a flag as a string, which is how CloudFormation delivers them all: "
            "if the file needs it without quotes, give the whole content as one string"
        )
    return text.encode()


def read_command(entry: Entry) -> Command:
    entry.expect(_COMMAND_KEYS)
    line, test, defaults = (entry[key].line() for key in ("command", "test", "defaults"))
    if not (line or defaults):
        raise entry.error("needs a command")
    env = None if entry["env"].value is None else entry["env"].each(lambda _, value: value.text())
    ignore_errors, user = bool(entry["ignoreErrors"].flag()), entry["runas"].text().strip()
    return Command(line, test, env, entry["cwd"].text(), ignore_errors, user, defaults, entry.map())


def _services(manager: str, section: Entry) -> list[Service]:
    def read(name: str, entry: Entry) -> Service:
        if not SERVICE_NAME.fullmatch(name):
            raise entry.error("is not the name of a service")
        entry.expect(("enabled", "ensureRunning", "packages", *_TRIGGERS))
        flags = entry["enabled"].flag(), entry["ensureRunning"].flag()
        return Service(name, manager, *flags, frozenset(_triggers(entry)))

    return list(section[manager].each(read).values())


def _triggers(service: Entry) -> Iterator[Trigger]:
    lists = {kind: service[kind] for kind in _TRIGGERS}
    lists |= {manager: service["packages"][manager] for manager in service["packages"].map()}
    return ((kind, item) for kind, items in lists.items() for item in items.texts() if item)


def _check_references(entry: Entry, config: Config, logins: Collection[str]) -> None:
    """A name that leads nowhere is no error, so a slip would go unseen."""
    for path, file in config.files.items():
        if (login := file.authentication) and login not in logins:
            entry["files"][path].warn(f"names {login}, which is no authentication", login, logins)
    for service in config.services:
        for kind, item in sorted(service.triggers):
            items = (entry[kind] if kind in _TRIGGERS else entry["packages"][kind]).map()
            if item not in items:
                problem = f"will never restart for {item}, which is not in this config's {kind}"
                entry["services"][service.manager][service.name].warn(problem, item, items)
