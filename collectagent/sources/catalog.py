"""Every kind of source, by its name. docs/architecture.md says how to add one."""

from __future__ import annotations

from collectagent.cloud.client import Cloud
from collectagent.config.settings import Settings
from collectagent.sources.cfn import CfnSource
from collectagent.sources.files import HeatLocalSource, LocalSource
from collectagent.sources.heat import HeatSource
from collectagent.sources.instance import Ec2Source, NovaSource
from collectagent.sources.request import RequestSource
from collectagent.sources.source import Source
from collectagent.sources.zaqar import ZaqarSource

_ALL: tuple[type[Source], ...] = (
    HeatLocalSource,
    Ec2Source,
    NovaSource,
    CfnSource,
    HeatSource,
    RequestSource,
    ZaqarSource,
    LocalSource,
)
KINDS = {kind.name: kind for kind in _ALL}


def make_source(name: str, settings: Settings, cloud: Cloud) -> Source:
    return KINDS[name].build(settings, cloud)
