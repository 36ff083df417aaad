"""A Zaqar queue, over the v2 HTTP API."""

from __future__ import annotations

from urllib.parse import quote

from collectagent.cloud.http import Call
from collectagent.cloud.keystone import Keystone, Login
from collectagent.cloud.reply import Reply

# Zaqar demands a UUID. It only uses it to hide a client's own messages from that client.
_CLIENT_ID = "6f3c1d0e-8a52-4b7e-9c41-2d5e7a90b3f6"


def call_queue(keystone: Keystone, login: Login, queue: str, call: Call) -> Reply:
    """Send a call to a queue. The call's URL is what follows `/messages`."""
    path = f"/v2/queues/{quote(queue, safe='')}/messages{call.url}"
    headers = {**call.headers, "Client-ID": _CLIENT_ID, "X-Project-Id": login.project_id}
    return keystone.send(login, call._replace(url=path, headers=headers), "messaging")
