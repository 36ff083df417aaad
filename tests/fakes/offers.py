"""What Heat writes into metadata so that a guest can reach it: blocks, handles and inputs."""

from __future__ import annotations

import json
from typing import Any

from tests.fakes.credentials import new_id
from tests.fakes.receivers import Deployment, NativeHandle, SwiftHandle
from tests.fakes.services import Services
from tests.fakes.stack import CONFIG


def block(cloud: Services, transport: str) -> dict[str, Any]:
    if transport == "heat":
        section = {**cloud.heat.reader, "stack_id": cloud.stack.identity, "resource_name": CONFIG}
    elif transport == "request":
        section = {"metadata_url": cloud.swift.temp_url("GET", CONFIG)}
    elif transport == "zaqar":
        section = {**cloud.heat.reader, "queue_id": cloud.zaqar.server_queue}
    else:
        raise ValueError(f"no transport {transport!r}: use cfn, heat, request or zaqar")
    return {"collectors": [transport, "local"], transport: section}


def new_handle(cloud: Services, kind: str, age: float | None) -> Any:
    resource = f"handle-{new_id()[:12]}"
    if kind == "swift":
        url = cloud.swift.temp_url("PUT", resource)
        cloud.stack.receivers[resource] = SwiftHandle(url)
        return url
    if kind == "token":
        attributes = _token_attributes(cloud, resource, age or 0.0)
    else:
        signal = json.dumps(_signal_attribute(cloud, kind, resource, age))
        attributes = {"curl_cli": None, "endpoint": None, "token": None, "signal": signal}
    cloud.stack.receivers[resource] = NativeHandle(attributes)
    return attributes


def deployment_inputs(cloud: Services, transport: str, name: str) -> list[dict[str, Any]]:
    values = {
        "server_id": cloud.stack.server_id,
        "action": "CREATE",
        "stack_id": cloud.stack.identity,
        "resource_name": name,
        "signal_transport": transport,
        **_deployment_signalling(cloud, transport, name),
    }
    cloud.stack.receivers[name] = Deployment(name)
    return [
        {"name": f"deploy_{key}", "description": "", "type": "String", "value": value}
        for key, value in values.items()
    ]


def _token_attributes(cloud: Services, resource: str, age: float) -> dict[str, Any]:
    endpoint, token = cloud.heat.signal_url(resource), cloud.keystone.new_token(new_id(), age)
    curl_cli = (
        f"curl -i -X POST -H 'X-Auth-Token: {token}' -H 'Content-Type: application/json' "
        f"-H 'Accept: application/json' {endpoint}"
    )
    return {"curl_cli": curl_cli, "endpoint": endpoint, "token": token, "signal": "null"}


def _signal_attribute(
    cloud: Services, kind: str, resource: str, age: float | None
) -> dict[str, str]:
    if kind == "cfn":
        return {"alarm_url": cloud.cfn.wait_condition_url(resource, age)}
    if kind == "heat":
        target = {"alarm_url": cloud.heat.signal_url(resource)}
    elif kind == "zaqar":
        target = {"queue_id": cloud.zaqar.new_signal_queue(resource)}
    else:
        raise ValueError(f"no handle of kind {kind!r}: use aws, swift, token, cfn, heat or zaqar")
    return {**_new_login(cloud, resource), "domain_id": new_id(), **target}


def _deployment_signalling(cloud: Services, transport: str, name: str) -> dict[str, str]:
    if transport == "CFN_SIGNAL":
        return {"signal_id": cloud.cfn.signal_url(name), "signal_verb": "POST"}
    if transport == "TEMP_URL_SIGNAL":
        return {"signal_id": cloud.swift.temp_url("PUT", name), "signal_verb": "PUT"}
    if transport == "HEAT_SIGNAL":
        return _new_login(cloud, name)
    if transport == "ZAQAR_SIGNAL":
        return {**_new_login(cloud, name), "queue_id": cloud.zaqar.new_signal_queue(name)}
    if transport == "NO_SIGNAL":
        return {}
    raise ValueError(f"Heat has no signal transport {transport!r}")


def _new_login(cloud: Services, resource: str) -> dict[str, str]:
    return {**cloud.keystone.new_user(), "username": f"{cloud.stack.name}-{resource}"}
