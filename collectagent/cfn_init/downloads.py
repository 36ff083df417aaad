"""Downloads: to a file with no name, several at a time, and with a stop still heard."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import re
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from typing import IO
from urllib.parse import urljoin, urlsplit

import tenacity
from requests.utils import requote_uri

from collectagent.cfn_init.authentication import Logins, Pass
from collectagent.cfn_init.memory import temporary_directory
from collectagent.cfn_init.model import PIECE, InitError, Login, is_url
from collectagent.cloud.aws_regions import bucket_of, in_region, region_named_by
from collectagent.cloud.connections import MOST_THREADS
from collectagent.cloud.http import REDIRECTS, Call, Http, Route, host_of
from collectagent.cloud.reply import Refusal, Reply
from collectagent.config.settings import Settings
from collectagent.errors import AgentError, Unavailable
from collectagent.system.control import Control

MOST_BYTES = 16 * 1024**3
TRIES = 5
PAUSE = 1.0  # Before the second try. It doubles.

_SILENCE = 60
_LONGEST = 6 * 3600
_MOST_REQUESTS = 10  # In one try: redirects, and those that learn a bucket's region.
_WORTH_REPEATING = (404, 408, 429)  # The stack may be just about to put the object there.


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
