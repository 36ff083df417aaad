"""Which CloudFormation the tools talk to and as whom, put as the agent's settings."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from collectagent.cloud.aws_regions import region_in
from collectagent.config import layers
from collectagent.config.layers import Layer
from collectagent.config.loader import Loader, hint_layer, resolve
from collectagent.config.settings import Settings
from collectagent.errors import ConfigError
from collectagent.system.host import system_path
from collectagent.system.log import log, secrets

HUP_STATE = "cfn-hup"  # Inside the agent's state directory, unless it is given another.
_CA_OVERRIDE = "/etc/cfn/ca-override.pem"
# What the settings file says about this server, and not about the agent's own stack and hooks.
_SHARED = (
    *("http_proxy", "https_proxy", "no_proxy", "ca_certificate", "cfn.ca_certificate"),
    *("cfn.dialect", "cfn.heat_metadata_hint", "ec2.metadata_url", "instance_id"),
    *("cfn.timeout", "ec2.timeout", "completion.timeout", "completion.fail_after"),
    *("hook_timeout", "stop_grace", "state_dir"),
)


class Connection:
    def __init__(self) -> None:
        self._shared = _shared_layers()
        self._local = resolve(self._shared)
        self.dialect = self._local.cfn.dialect

    @property
    def on_heat(self) -> bool:
        hint = self._local.cfn.heat_metadata_hint
        return self.dialect == "heat" or bool(hint and os.path.exists(hint))

    def settings(self, origin: str, written: Mapping[str, Any]) -> Settings:
        """Like the real tools, these read no AWS_* keys, and use a role only if it is named."""
        stack, override = written.get("cfn.stack_name") or "", system_path(_CA_OVERRIDE)
        implied = {
            "cfn.region": region_in(stack) or "us-east-1",
            "cfn.instance_identity": True,
            "cfn.ca_certificate": os.environ.get("CA_OVERRIDE")
            or (str(override) if os.path.exists(override) else None),
        }
        given = layers.from_person(origin, written)
        stacked = [*self._shared, layers.from_person("the default", implied), given]
        if stack and self.on_heat and not region_in(stack):
            # Heat calls its region ap-southeast-1, so the region says nothing about the cloud.
            stacked.insert(len(stacked) if self.dialect == "heat" else 0, self._heat_url())
        settings = resolve(stacked)
        if stack and not settings.cfn.metadata_url and _is_heats(stack, self.dialect):
            hint = settings.cfn.heat_metadata_hint
            raise ConfigError(f"Heat's URL is not in {hint}: give it as the url")
        secrets.learn("command", dict(written))
        return settings

    def _heat_url(self) -> Layer:
        hint = self._local.cfn.heat_metadata_hint
        return hint_layer(hint) if hint else Layer("", {})


def _is_heats(stack: str, dialect: str) -> bool:
    return stack.startswith("arn:openstack:") or (dialect == "heat" and not region_in(stack))


def _shared_layers() -> list[Layer]:
    try:
        own = Loader().own_layers()
    except ConfigError as error:
        # The file is the agent's. A mistake in it must not cost a stack its signal.
        log.warning("%s; going on without that file", error)
        return []
    return [Layer(o.origin, {k: v for k, v in o.values.items() if k in _SHARED}) for o in own]
