"""Downloads: each with its entry of the Authentication key, several at a time, and stoppable."""

from __future__ import annotations

import base64
import collections
import contextlib
import hashlib
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from typing import IO
from urllib.parse import quote, unquote_to_bytes, urljoin, urlsplit

import tenacity
from requests.utils import requote_uri

from collectagent.cfn_init.memory import temporary_directory
from collectagent.cfn_init.model import PIECE, InitError, Login, is_url
from collectagent.cloud.aws_instance import Instance
from collectagent.cloud.aws_regions import bucket_of, in_region, region_named_by
from collectagent.cloud.aws_signers import Keys, Role
from collectagent.cloud.connections import MOST_THREADS
from collectagent.cloud.http import REDIRECTS, Call, Http, host_of, http_time
from collectagent.cloud.reply import Refusal, Reply
from collectagent.cloud.route import Route
from collectagent.config.settings import Settings
from collectagent.errors import AgentError, ConfigError, Unavailable
from collectagent.system.control import Control

_PRESIGNED = re.compile(r"(^|&)(X-Amz-)?Signature=", re.IGNORECASE)
MOST_BYTES = 16 * 1024**3
TRIES = 5
PAUSE = 1.0  # Before the second try. It doubles.

_SILENCE = 60
_LONGEST = 6 * 3600
_MOST_REQUESTS = 10  # In one try: redirects, and those that learn a bucket's region.
_WORTH_REPEATING = (404, 408, 429)  # The stack may be just about to put the object there.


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


class Downloads:
    def __init__(self, logins: Mapping[str, Login], settings: Settings, control: Control) -> None:
        self._http = Http(Route.of(settings))
        self._logins = Logins(logins, settings, self._http)
        self._control, self._abandoned = control, threading.Event()

    def close(self) -> None:
        self._abandoned.set()
        self._http.close()

    def fetch(self, url: str) -> IO[bytes]:
        return self._start(url, "", "")()

    def ahead(self, wanted: Iterable[tuple[str, str, str]]) -> Iterator[Callable[[], IO[bytes]]]:
        """For each URL, login and name of a file, yield a function that waits for the file."""
        running: collections.deque[Callable[[], IO[bytes]]] = collections.deque()
        for each in wanted:
            running.append(self._start(*each))
            if len(running) == MOST_THREADS:
                yield running.popleft()
        yield from running

    def _start(self, url: str, login: str, name: str) -> Callable[[], IO[bytes]]:
        """Nobody joins the thread, so that a silent server cannot hold up a stop."""
        outcome: Future[IO[bytes]] = Future()

        def work() -> None:
            try:
                outcome.set_result(self._download(url, login, name))
            except BaseException as error:
                outcome.set_exception(error)

        def result() -> IO[bytes]:
            while not wait([outcome], 0.1).done:
                self._control.beat()
                if self._control.stopping:
                    raise InitError("its download was interrupted", interrupted=True)
            return outcome.result()

        threading.Thread(target=work, daemon=True).start()
        return result

    def _download(self, url: str, login: str, name: str) -> IO[bytes]:
        try:
            url = requote_uri(url)
            parts = urlsplit(url)
            if not (is_url(url) and parts.hostname and parts.port != 0):
                raise ValueError
        except ValueError:
            hint = ": write https://BUCKET.s3.amazonaws.com/KEY" * url.startswith("s3:")
            raise InitError(f"its source is not an http:// or https:// URL{hint}") from None
        credentials = self._logins.pass_for(url, login)
        # Servers label a .tar.gz with `Content-Encoding: gzip`, and mean the file itself.
        raw = name.endswith("gz") or parts.path.endswith("gz")
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            stop=tenacity.stop_after_attempt(TRIES) | tenacity.stop_when_event_set(self._abandoned),
            wait=tenacity.wait_exponential(PAUSE) + tenacity.wait_random(0, PAUSE),
            sleep=tenacity.sleep_using_event(self._abandoned),
            reraise=True,
        )
        with contextlib.ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile(dir=temporary_directory()))
            try:
                retrying(self._attempt, url, credentials, file, raw)
            except AgentError as error:
                where = f"{parts.scheme}://{host_of(url)}{parts.path}"
                raise InitError(f"cannot download {where} {credentials}: {error}") from None
            file.seek(0)
            on_failure.pop_all()
        return file

    def _attempt(self, url: str, credentials: Pass, file: IO[bytes], raw: bool) -> None:
        for _ in range(_MOST_REQUESTS):
            self._require_wanted()
            call = Call("GET", *credentials.prepare(url), timeout=_LONGEST, follow=False, raw=raw)
            reply = self._http.download(call, lambda pieces: self._store(pieces, file), _SILENCE)
            if reply.ok:
                if bucket_of(url):
                    _check_etag(reply, file)
                return
            sign_again, target = credentials.learn(reply), _redirected(url, reply)
            if not (sign_again or target):
                raise Refusal(reply.summary, reply.status)
            url = target or url
        raise Unavailable(f"{reply.host} redirects in a loop", final=True)

    def _store(self, pieces: Iterator[bytes], file: IO[bytes]) -> None:
        file.seek(0)
        file.truncate()
        for piece in pieces:
            self._require_wanted()
            if file.tell() + len(piece) > MOST_BYTES:
                raise InitError(f"it is larger than the limit of {MOST_BYTES >> 30} GiB")
            try:
                file.write(piece)
                file.flush()
            except OSError as error:  # Or it would be taken for the network's.
                raise InitError(
                    f"cannot store it in {temporary_directory()}: {error.strerror}"
                ) from None

    def _require_wanted(self) -> None:
        if self._abandoned.is_set():
            raise InitError("it is no longer wanted")


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, Refusal):
        return error.status >= 500 or error.status in _WORTH_REPEATING
    return isinstance(error, Unavailable) and not error.final


def _redirected(url: str, reply: Reply) -> str:
    if reply.status not in REDIRECTS:
        return ""
    if "Location" not in reply.headers:
        region = region_named_by(reply)
        return in_region(url, region) if region else ""
    with contextlib.suppress(ValueError):
        target = requote_uri(urljoin(url, reply.headers["Location"]))
        parts = urlsplit(target)
        if parts.scheme in ("https", urlsplit(url).scheme) and parts.port != 0:
            return target
    raise Unavailable(f"{reply.host} redirects to an address that is insecure or bad", final=True)


def _check_etag(reply: Reply, file: IO[bytes]) -> None:
    """It is the MD5 of the object, unless that came in parts or is under a key of its owner's."""
    headers, etag = reply.headers, reply.headers.get("ETag", "").strip('"')
    under_key = "kms" in headers.get("x-amz-server-side-encryption", "")
    if re.fullmatch("[0-9a-f]{32}", etag) and not (under_key or "Content-Encoding" in headers):
        file.seek(0)
        md5 = hashlib.md5(usedforsecurity=False)
        while piece := file.read(PIECE):
            md5.update(piece)
        if md5.hexdigest() != etag:
            raise Unavailable(f"what {reply.host} sent does not match its ETag")
