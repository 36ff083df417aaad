"""The forms in which a handle comes, and how each is to be addressed.

Heat's handles reject each other's body keys, and some take a body that they do not understand for
success. Their URLs do not tell them apart, so the form in which one was given picks the dialect.
"""

from __future__ import annotations

import base64
import calendar
import json
import re
import time
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qs, quote, unquote, urlsplit

from collectagent.cloud.client import Login
from collectagent.cloud.http import host_of
from collectagent.config import values
from collectagent.config.settings import Credential, Settings
from collectagent.errors import ConfigError
from collectagent.metadata import paths
from collectagent.metadata.document import Document, digest
from collectagent.signals import curl

Dialect = Literal["aws", "heat", "deployment", "resource"]

URL_LIFETIME = 15 * 60  # Keystone's default for `[credential] auth_ttl`.
_JSON = {"Content-Type": "application/json"}


class Resource(NamedTuple):
    """Signalled by name, with the credentials of the `cfn` source."""

    stack: str
    name: str


class Handle(NamedTuple):
    dialect: Dialect
    url: str = ""  # Below Heat's endpoint, if it starts with a slash.
    method: str = "POST"
    headers: Mapping[str, str] = {}
    insecure: bool = False
    login: Login | None = None
    queue: str = ""
    preset: Mapping[str, Any] = {}  # The body that a caller appended to `curl_cli`.
    resource: Resource | None = None

    @property
    def key(self) -> str:
        """Every form of one handle has the same key."""
        return digest([self.url, self.queue, self.resource])

    @property
    def label(self) -> str:
        if self.resource:
            return f"{self.resource.name} of stack {self.resource.stack}"
        if self.queue:
            return f"queue {self.queue}"
        name = unquote(urlsplit(self.url).path).removesuffix("/signal").rpartition("/")[2]
        return f"{name} at {host_of(self.url)}" if host_of(self.url) else name

    @property
    def age(self) -> float | None:
        """Seconds since Heat signed the URL, if it is one of those that expire."""
        try:
            stamp = parse_qs(urlsplit(self.url).query)["Timestamp"][0]
            return time.time() - calendar.timegm(time.strptime(stamp[:19], "%Y-%m-%dT%H:%M:%S"))
        except (KeyError, ValueError):
            return None

    @property
    def expiry(self) -> str:
        """A sentence about it, without its subject, if it is older than Keystone accepts."""
        if (age := self.age or 0) <= URL_LIFETIME:
            return ""
        return (
            f"has most likely expired: Heat signed it {age / 60:.0f} minutes ago, and Keystone "
            "accepts it for 15 unless the operator raises [credential] auth_ttl"
        )


def wanted_by(settings: Settings, document: Document) -> dict[str, Any]:
    """The completion handles, unparsed, by where each was found."""
    wanted: dict[str, Any] = {}
    for path in settings.completion.path:
        for keys, value in paths.find(document, path):
            if isinstance(value, list):
                wanted |= {paths.show((*keys, str(n))): item for n, item in enumerate(value)}
            else:
                wanted[paths.show(keys)] = value
    if name := settings.completion.resource:
        wanted["completion.resource"] = for_resource(settings.cfn.stack_name, name)
    return wanted


def parse(given: Any) -> Handle | None:
    """Read a handle, or give None for what Heat sends when there is nothing to signal."""
    if given in (None, "", {}):
        return None
    if isinstance(given, dict):
        return _from_deployment(given) if "deploy_action" in given else _from_attributes(given)
    if not isinstance(given, str):
        raise _not_a_handle()
    if not (text := given.strip()):
        return None
    if text.lower().startswith(("http://", "https://")):
        return _from_url(_url(text))
    if re.match(r"(\S*/)?curl\s", text):
        return _from_curl(curl.parse(text))
    try:
        if text.startswith("aHR0c"):  # "http" in base64, as Windows templates pass it.
            return _from_url(_url(base64.b64decode(text).decode()))
        decoded = json.loads(text)
    except (ValueError, RecursionError):
        raise _not_a_handle() from None
    return parse(decoded)


def for_deployment(inputs: Mapping[str, Any]) -> Document:
    """A deployment's handle is its `deploy_*` inputs."""
    return {"deploy_action": None} | {k: v for k, v in inputs.items() if k.startswith("deploy_")}


def for_resource(stack: str, name: str) -> Document:
    return {"stack_name": stack, "logical_resource_id": name}


def _from_url(url: str) -> Handle:
    path = urlsplit(url).path
    if "temp_url_sig=" in url:
        return Handle("heat", url, "PUT")
    if "/v1/signal/" in path:
        return Handle("deployment", url, "POST", _JSON)
    if re.search(r"/resources/[^/]+/signal$", path) and not urlsplit(url).query:
        raise ConfigError("a native handle's endpoint needs its token: give its curl_cli instead")
    # No content type: S3 signs it, and Heat takes a form type for more signed parameters.
    return Handle("aws", url, "PUT")


def _from_curl(command: curl.CurlCommand) -> Handle:
    if command.method not in ("PUT", "POST"):
        raise ConfigError("the curl command's method must be PUT or POST")
    # Under any other type, Heat would ignore the body and so take FAILURE for success.
    headers = {**command.headers, **(_JSON if command.method == "POST" else {})}
    preset = _preset(command.data) if command.data else {}
    return Handle(
        "heat", _url(command.url), command.method, headers, command.insecure, preset=preset
    )


def _preset(data: str) -> Document:
    try:
        body = json.loads(data)
    except (ValueError, RecursionError):
        body = None
    preset = {key.lower(): value for key, value in body.items()} if isinstance(body, dict) else None
    if (
        preset is None
        or not set(preset) <= {"status", "reason", "data", "id"}
        or preset.get("status", "SUCCESS") not in ("SUCCESS", "FAILURE")
    ):
        raise ConfigError(
            "the curl command's --data-binary must be a JSON object with no keys but "
            "status (SUCCESS or FAILURE), reason, data and id"
        )
    return preset


def _from_attributes(given: Document) -> Handle | None:
    if given.get("logical_resource_id"):
        if not given.get("stack_name"):
            raise ConfigError(
                "a resource cannot be signalled without its stack: set cfn.stack_name"
            )
        resource = Resource(_text(given, "stack_name"), _text(given, "logical_resource_id"))
        return Handle("resource", resource=resource)
    if given.get("curl_cli"):
        return parse(given["curl_cli"])
    if given.get("endpoint") and given.get("token"):
        headers = {"X-Auth-Token": _text(given, "token"), **_JSON}
        return Handle("heat", _url(given["endpoint"]), "POST", headers)
    if given.get("endpoint"):
        return _from_url(_url(given["endpoint"]))
    if given.get("queue_id"):
        return Handle("heat", login=_login(given), queue=_text(given, "queue_id"))
    if given.get("alarm_url") and given.get("auth_url"):
        return Handle("heat", _url(given["alarm_url"]), "POST", _JSON, login=_login(given))
    if given.get("alarm_url"):
        return Handle("heat", _url(given["alarm_url"]), "PUT")  # Heat's help says POST, wrongly.
    if given.keys() & {"signal", "curl_cli", "endpoint"}:
        handle = parse(given.get("signal"))
        return (
            handle._replace(insecure=True) if handle and given.get("insecure") is True else handle
        )
    raise _not_a_handle()


def _from_deployment(inputs: Document) -> Handle | None:
    """Tell the transport by which inputs are present, since older Heats do not name it."""
    given = {name.removeprefix("deploy_"): value for name, value in inputs.items()}
    if given.get("signal_id"):
        method = "PUT" if given.get("signal_verb") == "PUT" else "POST"
        return Handle("deployment", _url(given["signal_id"]), method, _JSON)
    if given.get("queue_id"):
        return Handle("deployment", login=_login(given), queue=_text(given, "queue_id"))
    if given.get("auth_url"):
        stack, resource = quote(_text(given, "stack_id")), quote(_text(given, "resource_name"), "")
        path = f"/stacks/{stack}/resources/{resource}/signal"
        return Handle("deployment", path, "POST", _JSON, login=_login(given))
    return None


def _login(given: Document) -> Login:
    user = Credential(_text(given, "user_id"), _text(given, "password"))
    region = str(given.get("region_name") or "")
    return Login(_url(given.get("auth_url")), user, _text(given, "project_id"), region)


def _text(given: Document, key: str) -> str:
    try:
        return values.text(given.get(key))
    except ConfigError as error:
        raise ConfigError(f"the handle's {key} {error}") from None


def _url(value: Any) -> str:
    try:
        return values.url(value)
    except ConfigError as error:
        raise ConfigError(f"the handle's address {error}") from None


def _not_a_handle() -> ConfigError:
    return ConfigError(
        "that is not a handle: give a signed URL, or a native handle's curl_cli or signal "
        "attribute (its get_resource is only an id)"
    )
