"""Choosing the store that keeps a group's record."""

from __future__ import annotations

from collectagent.cloud.http import Http
from collectagent.cloud.route import Route
from collectagent.config.settings import Rollout, Settings
from collectagent.errors import Unavailable
from collectagent.rollout.etcd import EtcdLock
from collectagent.rollout.lock import Lock
from collectagent.rollout.s3 import S3Lock
from collectagent.system.control import Control


def open_lock(settings: Settings, group: Rollout, control: Control | None) -> Lock:
    """It connects at its first call. `group` is older than `settings` while a slot is held."""
    if not (group.group and (group.etcd or group.s3)):
        missing = "rollout.group" if group.etcd or group.s3 else "rollout.etcd or rollout.s3"
        raise Unavailable(
            f"a rollout needs {missing}: set that in the settings file or in the metadata",
            final=True,
        )
    route = Route.of(settings)
    if group.etcd:
        return EtcdLock(group, route, control)
    authority = (group.ca_certificate,) if group.ca_certificate else ()
    route = route._replace(authorities=route.authorities + authority)
    return S3Lock(settings, group, Http(route, control))
