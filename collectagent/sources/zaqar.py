"""A Zaqar queue, in which each message is the whole metadata.

Popping would lose a message to a crash or a broken reply. So messages are listed, and deleted
only when the newest is on disk.
"""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

from collectagent.cloud.client import Cloud
from collectagent.cloud.http import Call
from collectagent.cloud.keystone import Login
from collectagent.cloud.reply import Reply
from collectagent.cloud.zaqar import call_queue
from collectagent.config.settings import Credential, Zaqar
from collectagent.errors import Unavailable
from collectagent.metadata.document import Document
from collectagent.sources.keyring import Keyring
from collectagent.sources.source import Answer, Memo, Source

_PAGE = 10  # Zaqar's own default, and so within any cloud's limit.
_MOST_PAGES = 500


class ZaqarSource(Source):
    name = "zaqar"
    address = "zaqar.auth_url"
    remote = True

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
        ids, newest = self._list(login)
        if newest is None and not memo:
            raise Unavailable("the queue is empty: Heat fills it at the stack's next update")
        return Answer(newest, acknowledge=(lambda: self._delete(login, ids)) if ids else None)

    def _list(self, login: Login) -> tuple[list[str], Document | None]:
        ids: list[str] = []
        newest, marker = None, ""
        for _ in range(_MOST_PAGES):
            reply = self._call(login, "GET", f"?echo=true&limit={_PAGE}{marker}")
            page: Any = reply.json(envelope=3)
            try:
                for message in page["messages"]:
                    ids.append(str(message["id"]))
                    newest = message["body"] if isinstance(message["body"], dict) else newest
                if len(page["messages"]) < _PAGE:
                    return ids, newest
                following = next(link["href"] for link in page["links"] if link["rel"] == "next")
                marker = "&marker=" + following.split("marker=")[1].partition("&")[0]
            except (LookupError, TypeError, AttributeError, StopIteration):
                raise Unavailable(f"{reply.host} did not answer with Zaqar's messages") from None
        raise Unavailable(f"the queue holds more than {_PAGE * _MOST_PAGES} messages: purge it")

    def _delete(self, login: Login, ids: list[str]) -> None:
        """Oldest first and the newest alone, so that no old message is ever left as the last."""
        *older, newest = (quote(identifier, safe="") for identifier in ids)
        for batch in [*(older[i : i + _PAGE] for i in range(0, len(older), _PAGE)), [newest]]:
            self._call(login, "DELETE", "?ids=" + ",".join(batch))

    def _call(self, login: Login, method: str, query: str) -> Reply:
        call = Call(method, query, timeout=self._settings.timeout)
        reply = call_queue(self._keystone, login, self._settings.queue_id, call)
        reply.require_success()
        return reply
