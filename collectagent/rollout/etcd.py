"""A group's record in etcd, under /collectagent/rollout/GROUP/.

Each holder is the key `holders/ID`, the group's memory is `memory`, and every swap rewrites `turn`.
Agents that know only `holders/` and `turn` can share the group: they take a slot only if `turn` is
as they read it, and a swap needs every key to be as it was read.
"""

from __future__ import annotations

import base64
import contextlib
import re
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import tenacity

from collectagent.cloud.http import Call, Http
from collectagent.cloud.reply import Reply
from collectagent.cloud.route import Route
from collectagent.config.settings import Rollout
from collectagent.errors import ConfigError, DocumentError, Unavailable
from collectagent.metadata.document import Document, canonical, parse
from collectagent.rollout.lock import Seen
from collectagent.system.control import Control
from collectagent.system.log import one_line, secrets

_LARGEST_HOLDER = 16 * 1024
T = TypeVar("T")

# With the second, a member that has no leader says so at once, and does not wait for one.
_HEADERS = {"Content-Type": "application/json", "Grpc-Metadata-Hasleader": "true"}
_NEEDS_LOGIN = re.compile("invalid auth token|user name is empty|revision of auth store is old")
_ELECTION = re.compile("no leader|leader changed|previous leader failure")
_ELECTION_PAUSE = 0.3
_CERTIFICATE_REFUSED = re.compile(r"ALERT_(\w*CERTIFICATE\w*|UNKNOWN_CA|HANDSHAKE_FAILURE)")
_GOOD_CERTIFICATE = "a rollout.client_certificate that is valid, and from a CA that it trusts"
# What every member would answer, by etcd's words.
_FINAL = {
    "user name is empty": "set rollout.user and rollout.password",
    "authentication failed": "check rollout.user and rollout.password",
    "permission denied": "grant rollout.user readwrite on the prefix /collectagent/rollout/",
    "database space exceeded": "compact and defragment etcd, and then disarm its alarm",
}
_NO_GATEWAY = "check that this is the client URL of etcd 3.4 or later, with enable-grpc-gateway on"


class EtcdLock:
    """Its tag is the entries that were read."""

    def __init__(self, group: Rollout, route: Route, control: Control | None) -> None:
        self._etcd = Gateway(group, route, control)
        self._prefix = f"/collectagent/rollout/{quote(group.group, safe='')}/"
        self._holders = self._prefix + "holders/"
        self._memory = self._prefix + "memory"
        self._turn = self._prefix + "turn"

    def close(self) -> None:
        self._etcd.close()

    def read(self) -> Seen:
        return self._seen(self._etcd.read(self._prefix))

    def swap(self, seen: Seen, record: Document) -> Seen | None:
        entries: dict[str, Entry] = seen.tag or {}
        before, after = self._values(self._seen(entries).record), self._values(record)
        changes: dict[str, bytes | None] = {
            key: after.get(key) for key in {*before, *after} if before.get(key) != after.get(key)
        }
        turn = entries[self._turn].revision if self._turn in entries else 0
        newest = max((entry.revision for entry in entries.values()), default=0)
        done, entries = self._etcd.transact(
            {self._turn: turn}, {**changes, self._turn: b""}, self._prefix, newest
        )
        return self._seen(entries) if done else None

    def _values(self, record: Document) -> dict[str, bytes]:
        holders = {self._holders + member: said for member, said in record["holders"].items()}
        documents = {**holders, self._memory: record["memory"]}
        return {key: canonical(document) for key, document in documents.items()}

    def _seen(self, entries: dict[str, Entry]) -> Seen:
        holders = {
            key.removeprefix(self._holders): _holder(entry.value)
            for key, entry in entries.items()
            if key.startswith(self._holders)
        }
        try:
            memory = parse(entries[self._memory].value) if self._memory in entries else {}
        except DocumentError as error:
            raise Unavailable(
                f"the key {self._memory} in etcd {error}: delete it, "
                "and the group forgets which versions it has passed and rejected",
                final=True,
            ) from None
        return Seen({"holders": holders, "memory": memory}, entries or None)


def _holder(value: bytes) -> Document:
    """An entry that cannot be read may stand for a broken server, so it holds a slot too."""
    with contextlib.suppress(DocumentError):
        if len(value) <= _LARGEST_HOLDER:
            return parse(value)
    return {}


class Entry(NamedTuple):
    value: bytes
    revision: int  # Of its last write.


class _Election(Unavailable):
    """etcd is between leaders, which passes in a moment if most of its members are up."""


class Gateway:
    """etcd's v3 JSON gateway: reads and transactions, on whichever member answers.

    It leaves out what is false, zero or empty, and sends numbers as strings and bytes as base64.
    """

    """A request may be sent more than once, so every write needs a guard."""

    def __init__(self, settings: Rollout, route: Route, control: Control | None) -> None:
        self._settings = settings
        secrets.learn("etcd", {"password": settings.password})
        authority = (settings.ca_certificate,) if settings.ca_certificate else ()
        own_route = route._replace(
            authorities=route.authorities + authority,
            client_certificate=settings.client_certificate,
            client_key=settings.client_key,
        )
        self._http = Http(own_route, control)
        self._members = deque(settings.etcd)  # The one that answered last comes first.
        self._token: str | None = None  # Empty if etcd wants none.

    def close(self) -> None:
        self._http.close()

    def read(self, prefix: str) -> dict[str, Entry]:
        """Read keys as a majority of the members have them now. The prefix ends in a slash."""
        return self._ask("kv/range", _range(prefix), _entries)

    def transact(
        self,
        guards: Mapping[str, int],
        changes: Mapping[str, bytes | None],
        prefix: str,
        newest: int | None = None,
    ) -> tuple[bool, dict[str, Entry]]:
        """Whether the changes were made, and what is under the prefix after that.

        They are made if each guarded key has the given revision, which is 0 for an absent key,
        and if no key under the prefix was written after the revision `newest`.
        A value of None deletes its key.
        """
        compare = [
            {"key": _key(key), "target": "MOD", "result": "EQUAL", "mod_revision": str(revision)}
            for key, revision in guards.items()
        ]
        if newest is not None:
            older = {"target": "MOD", "result": "LESS", "mod_revision": str(newest + 1)}
            compare.append({**_range(prefix), **older})
        writes = [
            {"request_delete_range": {"key": _key(key)}}
            if value is None
            else {"request_put": {"key": _key(key), "value": base64.b64encode(value).decode()}}
            for key, value in changes.items()
        ]
        read = {"request_range": _range(prefix)}
        request = {"compare": compare, "success": [*writes, read], "failure": [read]}
        return self._ask("kv/txn", request, _outcome)

    def _ask(self, path: str, request: Document, decode: Callable[[Document], T]) -> T:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Election),
            wait=tenacity.wait_fixed(_ELECTION_PAUSE),
            stop=tenacity.stop_after_attempt(3) | tenacity.stop_after_delay(self._settings.timeout),
            reraise=True,
        )
        try:
            return retrying(lambda: self._ask_in_turn(path, request, decode))
        except ConfigError as error:  # A certificate's file, which a hook may yet install.
            raise Unavailable(f"cannot use etcd: {error}", final=True) from None

    def _ask_in_turn(self, path: str, request: Document, decode: Callable[[Document], T]) -> T:
        problems = []
        for _ in range(len(self._members)):
            try:
                return _decoded(self._post_as_user(path, request), decode)
            except Unavailable as error:
                if error.final:
                    raise Unavailable(f"cannot use etcd: {error}", final=True) from None
                problems.append(_with_remedy(str(error), self._members[0]))
            self._members.rotate(-1)
            # An etcd that was restored from a backup never answers a token from after the backup.
            self._token = None
        if self._settings.client_certificate:
            self._http.close()  # It may have been renewed.
        text = f"cannot use etcd: {'; '.join(sorted(problems))}"
        raise _Election(text) if _ELECTION.search(text) else Unavailable(text)

    def _post_as_user(self, path: str, request: Document) -> Reply:
        if self._token is not None:
            reply = self._post(path, request, self._token)
            if reply.ok or not (self._settings.user and _NEEDS_LOGIN.search(reply.message)):
                return reply
        self._token = self._log_in() if self._settings.user else ""
        return self._post(path, request, self._token)

    def _log_in(self) -> str:
        login = {"name": self._settings.user, "password": self._settings.password}
        reply = self._post("auth/authenticate", login, "")
        if "authentication is not enabled" in reply.message:
            return ""  # So that servers can be given their passwords before etcd asks for them.
        return _decoded(reply, lambda answer: str(answer["token"]))

    def _post(self, path: str, request: Document, token: str) -> Reply:
        url = f"{self._members[0].rstrip('/')}/v3/{path}"
        headers = {**_HEADERS, "Authorization": token} if token else _HEADERS
        timeout = self._settings.timeout
        return self._http.send(
            Call("POST", url, headers, canonical(request), timeout, follow=False)
        )


def _decoded(reply: Reply, decode: Callable[[Document], T]) -> T:
    _require_success(reply)
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError, Unavailable):
        answer = reply.json()
        if answer["header"]["revision"]:  # Or any `{}` would pass for an empty group.
            return decode(answer)
    raise Unavailable(f"{reply.host} does not answer as etcd does: {_NO_GATEWAY}")


def _require_success(reply: Reply) -> None:
    for words, remedy in () if reply.ok else _FINAL.items():
        if words in reply.message:
            raise Unavailable(one_line(f"{reply.summary}: {remedy}"), final=True)
    remedies = {
        404: _NO_GATEWAY,
        503: "check that most of etcd's members are up, and can reach each other",
    }
    if reply.body.startswith(b"CommonName"):
        remedies[400] = "with etcd's users on, rollout.client_certificate must have no common name"
    elif reply.body.startswith(b"Client sent an HTTP request to an HTTPS server"):
        remedies[400] = "it wants https:// in rollout.etcd"
    reply.require_success({reply.status: "etcd's log may say why", **remedies})


def _with_remedy(problem: str, url: str) -> str:
    """The HTTP layer does not know of client certificates, nor how etcd turns a client away."""
    if _CERTIFICATE_REFUSED.search(problem):
        problem = f"{problem.rpartition(': ')[0]}: it wants {_GOOD_CERTIFICATE}"
    elif problem.endswith("closed the connection without answering"):
        secure = url.lower().startswith("https:")
        wanted = _GOOD_CERTIFICATE if secure else "https:// in rollout.etcd"
        problem += f": if that goes on, it may want {wanted}"
    return one_line(problem)


def _key(text: str) -> str:
    return base64.b64encode(text.encode(errors="surrogateescape")).decode()


def _range(prefix: str) -> Document:
    return {"key": _key(prefix), "range_end": _key(prefix[:-1] + "0")}  # "0" follows "/".


def _entries(answer: Any) -> dict[str, Entry]:
    return {
        base64.b64decode(found["key"]).decode(errors="surrogateescape"): Entry(
            base64.b64decode(found.get("value", "")), int(found["mod_revision"])
        )
        for found in answer.get("kvs", ())
    }


def _outcome(answer: Any) -> tuple[bool, dict[str, Entry]]:
    return answer.get("succeeded") is True, _entries(answer["responses"][-1]["response_range"])
