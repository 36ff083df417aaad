"""A Zaqar queue, in which each message is the whole metadata.

Popping would lose a message to a crash or a broken reply. So messages are listed, and deleted
only when the newest is on disk.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from collectagent.cloud.client import Cloud, Login, call_queue
from collectagent.cloud.http import Call, http_time
from collectagent.cloud.reply import Reply
from collectagent.config.settings import Credential, Zaqar
from collectagent.errors import Unavailable
from collectagent.metadata.deployments import listed_in
from collectagent.sources.source import Answer, Keyring, Memo, Source

_PAGE = 10  # Zaqar's own default, and so within any cloud's limit.
_MOST_PAGES = 500
# Seconds by which a message may be late. A deployment that really is removed so soon after it
# came stays listed until the next message, which does less harm than never seeing one.
LATEST = 10


class Seen(NamedTuple):
    """What tells a late message from a new one.

    Heat posts the metadata once for each deployment, from concurrent workers, so an older version
    often arrives after a newer one. Messages carry no version. But a deployment's id is never used
    twice, so a message that only undoes what has just happened is an older one.
    """

    listed: Sequence[str] = ()  # The ids of the deployments in the newest version.
    moved: Mapping[str, float] = {}  # When each id that has just come or gone did so.

    def after(self, ids: set[str], posted: float) -> Seen | None:
        """Take in a message that lists these ids, or give None if it has been overtaken."""
        recent = {name: at for name, at in self.moved.items() if abs(posted - at) <= LATEST}
        moving = ids.symmetric_difference(self.listed)
        if moving and moving <= recent.keys():
            return None
        return Seen(sorted(ids), recent | dict.fromkeys(moving, posted))


class _Message(NamedTuple):
    id: str
    posted: float  # By Zaqar's clock: a guest's may jump, above all at boot.
    body: Any


class ZaqarSource(Source):
    name = "zaqar"
    address = "zaqar.auth_url"
    remote = True
    required = ("queue_id", "auth_url", "project_id", "credentials")

    def __init__(self, settings: Zaqar, cloud: Cloud) -> None:
        self.target = settings.queue_id
        self._settings = settings
        self._keystone = cloud.keystone
        self._keyring = Keyring(self.name, settings.credentials)

    def fetch(self, memo: Memo) -> Answer:
        return self._keyring.fetch(memo, lambda user: self._read(user, memo))

    def _read(self, user: Credential, memo: Memo) -> Answer:
        login = Login(
            self._settings.auth_url, user, self._settings.project_id, self._settings.region_name
        )
        messages = self._list(login)
        ids = [message.id for message in messages]
        # What was read before is listed again if its deletion failed.
        unread = messages[ids.index(memo["last"]) + 1 :] if memo.get("last") in ids else messages
        newest, seen = None, Seen(memo.get("listed", ()), memo.get("moved", {}))
        for _, posted, body in unread:
            if not isinstance(body, dict):
                continue
            if later := seen.after({deployment.id for deployment in listed_in(body)}, posted):
                newest, seen = body, later
        if newest is None and not memo:
            raise Unavailable("the queue is empty: Heat fills it when a deployment next changes")
        if not ids:
            return Answer(None, memo)
        return Answer(newest, {"last": ids[-1], **seen._asdict()}, lambda: self._delete(login, ids))

    def _list(self, login: Login) -> list[_Message]:
        messages: list[_Message] = []
        marker = ""
        for _ in range(_MOST_PAGES):
            reply = self._call(login, "GET", f"?echo=true&limit={_PAGE}{marker}")
            page: Any = reply.json(envelope=3)
            now = http_time(reply.headers.get("Date", "")) or time.time()
            try:
                messages += (
                    _Message(str(item["id"]), now - item["age"], item["body"])
                    for item in page["messages"]
                )
                if len(page["messages"]) < _PAGE:
                    return messages
                following = next(link["href"] for link in page["links"] if link["rel"] == "next")
                marker = "&marker=" + following.split("marker=")[1].partition("&")[0]
            except (LookupError, TypeError, AttributeError, StopIteration):
                raise Unavailable(f"{reply.host} did not answer with Zaqar's messages") from None
        raise Unavailable(f"the queue holds more than {_PAGE * _MOST_PAGES} messages: purge it")

    def _delete(self, login: Login, ids: list[str]) -> None:
        """Delete the newest message last and alone, so that an older one is never left last."""
        *older, newest = (quote(identifier, safe="") for identifier in ids)
        for batch in [*(older[i : i + _PAGE] for i in range(0, len(older), _PAGE)), [newest]]:
            self._call(login, "DELETE", "?ids=" + ",".join(batch))

    def _call(self, login: Login, method: str, query: str) -> Reply:
        call = Call(method, query, timeout=self._settings.timeout)
        reply = call_queue(self._keystone, login, self._settings.queue_id, call)
        reply.require_success()
        return reply
