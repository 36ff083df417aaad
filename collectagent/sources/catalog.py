"""From settings to sources. A source's module is imported only if it is used."""

from __future__ import annotations

from collectagent.cloud.client import Cloud
from collectagent.config.settings import Settings
from collectagent.sources.files import HeatLocalSource, LocalSource
from collectagent.sources.source import Source


def make_source(name: str, settings: Settings, cloud: Cloud) -> Source:
    if name == "heat_local":
        return HeatLocalSource(settings.heat_local.path)
    if name == "local":
        return LocalSource(settings.local.path)
    if name == "cfn":
        from collectagent.sources.cfn import CfnSource

        return CfnSource(settings, cloud)
    if name == "heat":
        from collectagent.sources.heat import HeatSource

        return HeatSource(settings.heat, cloud)
    if name == "request":
        from collectagent.sources.request import RequestSource

        return RequestSource(settings.request, cloud)
    if name == "zaqar":
        from collectagent.sources.zaqar import ZaqarSource

        return ZaqarSource(settings.zaqar, cloud)
    from collectagent.sources.instance import Ec2Source, NovaSource

    return Ec2Source(settings.ec2, cloud) if name == "ec2" else NovaSource(settings.nova, cloud)
