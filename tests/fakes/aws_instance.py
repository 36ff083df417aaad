"""EC2's metadata service, as far as CloudFormation's clients use it."""

from __future__ import annotations

import base64
import json
import secrets
import time
from typing import NamedTuple

from tests.fakes.credentials import new_id, new_secret
from tests.fakes.messages import Reply, Request, json_reply, text_reply
from tests.fakes.routing import NOT_FOUND, Route


class Session(NamedTuple):
    secret: str
    token: str
    expires: float


class Instance:
    def __init__(self) -> None:
        self.id = f"i-{new_id()[:17]}"
        self.nova_uuid = ""  # With one, it is a server of OpenStack's.
        self.role = ""  # The name of its role, if it has one.
        self.role_lifetime = 6 * 3600.0  # Of the keys that it hands out from now on.
        self.tokens_required = True  # IMDSv2 only.
        self.sessions: dict[str, Session] = {}  # By access key.
        self.document = json.dumps({"instanceId": self.id, "version": "2017-09-30"}, indent=2)
        self.signature = base64.encodebytes(secrets.token_bytes(128)).decode().strip()
        self.routes = [
            Route("PUT", "/latest/api/token", self._new_token),
            Route("GET", "/latest/(.*)", self._read),
            Route("GET", "/openstack/2012-08-10/meta_data.json", self._as_nova),
        ]
        self._tokens: set[str] = set()

    def _new_token(self, request: Request) -> Reply:
        lifetime = request.headers.get("X-aws-ec2-metadata-token-ttl-seconds", "")
        if not (lifetime.isdecimal() and 1 <= int(lifetime) <= 21600):
            return Reply(400)
        self._tokens.add(token := new_id())
        return text_reply(200, token)

    def _read(self, request: Request, path: str) -> Reply:
        token = request.headers["X-aws-ec2-metadata-token"]
        if (token or self.tokens_required) and token not in self._tokens:
            return Reply(401)
        if self.role and path == f"meta-data/iam/security-credentials/{self.role}":
            return self._new_session()
        text = {
            "meta-data/instance-id": self.id,
            "meta-data/iam/security-credentials/": self.role,
            "dynamic/instance-identity/document": self.document,
            "dynamic/instance-identity/signature": self.signature,
        }.get(path)
        return text_reply(200, text) if text else NOT_FOUND

    def _as_nova(self, _request: Request) -> Reply:
        return json_reply(200, {"uuid": self.nova_uuid}) if self.nova_uuid else NOT_FOUND

    def _new_session(self) -> Reply:
        key, token = f"ASIA{new_id()[:16].upper()}", base64.b64encode(secrets.token_bytes(200))
        session = Session(new_secret(), token.decode(), time.time() + self.role_lifetime)
        self.sessions[key] = session
        keys = {"AccessKeyId": key, "SecretAccessKey": session.secret, "Token": session.token}
        expiration = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(session.expires))
        return json_reply(200, {"Code": "Success", **keys, "Expiration": expiration})
