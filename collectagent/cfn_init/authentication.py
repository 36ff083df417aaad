"""Which entry of the Authentication key a download uses, and how it is put into a request."""

from __future__ import annotations

import base64
import re
import threading
import time
from collections.abc import Mapping
from urllib.parse import quote, unquote_to_bytes, urlsplit

from collectagent.cfn_init.model import InitError, Login
from collectagent.cloud.aws_instance import Instance
from collectagent.cloud.aws_regions import bucket_of, region_named_by
from collectagent.cloud.aws_signers import Keys, Role
from collectagent.cloud.http import Http, host_of, http_time
from collectagent.cloud.reply import Reply
from collectagent.config.settings import Settings
from collectagent.errors import ConfigError

_PRESIGNED = re.compile(r"(^|&)(X-Amz-)?Signature=", re.IGNORECASE)


class Logins:
    """Threads may share it."""

    def __init__(self, logins: Mapping[str, Login], settings: Settings, http: Http) -> None:
        self._logins, self._settings, self._http = logins, settings, http
        self._roles: dict[str, Role] = {}
        self._lock = threading.Lock()  # So that one thread fetches a role's keys for all.

    def pass_for(self, url: str, name: str) -> Pass:
        """The entry of that name, else the first that lists the URL's host or bucket, else none."""
        fitting = (login for login in self._logins.values() if _lists(login, url))
        login = self._logins.get(name) or next(fitting, None)
        if login and login.fault:
            raise InitError(login.fault)
        return Pass(self, login, url, self._settings.cfn.region or "us-east-1")

    def sign(self, login: Login, url: str, region: str, now: float) -> dict[str, str]:
        if login.user and login.secret:
            keys = Keys(login.user.strip(), login.secret.strip(), origin=f"the key of {login.name}")
            return keys.headers(url, region, now, "s3")
        if not login.role:
            raise ConfigError(f"{login.name} needs a roleName, or an accessKeyId and a secretKey")
        with self._lock:
            if login.role not in self._roles:
                self._roles[login.role] = Role(Instance(self._settings, self._http), login.role)
            return self._roles[login.role].headers(url, region, now, "s3")


def _lists(login: Login, url: str) -> bool:
    if login.kind == "s3":
        return bool((bucket := bucket_of(url)) and bucket.name in login.scope)
    return any(
        url.startswith(uri.rstrip("/") + "/") or url == uri or host_of(url).lower() == uri.lower()
        for uri in login.scope
    )


class Pass:
    """The credentials of one download, and what S3 has taught it about its region and its clock."""

    def __init__(self, logins: Logins, login: Login | None, url: str, region: str) -> None:
        self._logins, self._login, self._host = logins, login, host_of(url)
        self._region, self._told_region, self._skew = region, "", 0.0

    def __str__(self) -> str:
        return f"with the authentication {self._login.name}" if self._login else "anonymously"

    def prepare(self, url: str) -> tuple[str, dict[str, str]]:
        """After a redirect, a password goes to no other host, and a signature only to S3."""
        login, parts, bucket = self._login, urlsplit(url), bucket_of(url)
        same_host = host_of(url) == self._host
        if login and login.kind == "basic" and same_host:
            pair = base64.b64encode(f"{login.user}:{login.secret}".encode()).decode()
            return url, {"Authorization": f"Basic {pair}"}
        if not login or login.kind != "s3" or not (same_host or bucket):
            return url, {}
        if _PRESIGNED.search(parts.query):  # S3 refuses two signatures.
            return url, {}
        # S3 reads + as a space, and checks the signature against the key as it would quote it.
        path = quote(unquote_to_bytes(parts.path.replace("+", " ") if bucket else parts.path))
        url = parts._replace(netloc=parts.netloc.lower(), path=path or "/", fragment="").geturl()
        region = self._told_region or (bucket and bucket.region) or self._region
        return url, self._logins.sign(login, url, region, time.time() + self._skew)

    def learn(self, reply: Reply) -> bool:
        """Whether the reply shows how to sign better."""
        if not self._login or self._login.kind != "s3":
            return False
        if reply.code == "RequestTimeTooSkewed" and not self._skew:
            self._skew = (http_time(reply.headers.get("Date", "")) or time.time()) - time.time()
            return True
        if reply.status in (301, 307, 400) and (region := region_named_by(reply)):
            self._told_region, earlier = region, self._told_region
            return region != earlier
        return False
