"""Whose state this is. The cycle and every command that reads the state ask here."""

from __future__ import annotations

from typing import Literal, NamedTuple

from collectagent.config.settings import Settings
from collectagent.core.records import State
from collectagent.errors import AgentError
from collectagent.metadata.document import Document
from collectagent.state.store import Store
from collectagent.system import host
from collectagent.system.host import CLOUD_ID, FIRMWARE_ID, FIRST_RUN, MACHINE_ID

Owner = Literal["this server", "its earlier disk", "another server"]


class Identity(NamedTuple):
    owner: Owner  # Of the state.
    instance: str  # The id that this server goes by, in its signals and in a rollout.
    marks: dict[str, str]


def of(state: State, settings: Settings) -> Identity:
    """A mark that only the state has, or only the server, says nothing."""
    marks = host.marks()
    present = settings.instance_id or host.id_among(marks)
    same = {name: state.disk[name] == mark for name, mark in marks.items() if name in state.disk}
    has_other_id = state.instance not in ("", present)
    if has_other_id and (settings.instance_id or not _has_only_its_id_changed(state, same)):
        return Identity("another server", present, marks)
    # Images are built with a machine id in them, and not every server has cloud-init.
    is_same_disk = all(same.get(name, True) for name in (CLOUD_ID, MACHINE_ID, FIRST_RUN))
    owner: Owner = "this server" if is_same_disk else "its earlier disk"
    return Identity(owner, state.instance or present, marks)


def stored_instance(settings: Settings) -> str:
    """Find this server's id, for a command that must work even if the state cannot be read."""
    try:
        return of(Store(settings.state_dir, writable=False).load(), settings).instance
    except AgentError:
        return settings.instance


def metadata(store: Store, settings: Settings, *, newest: bool = False) -> Document | None:
    """Read the metadata in force, and again if an agent has replaced it meanwhile."""
    tried = ""
    while of(state := store.load(), settings).owner == "this server":
        snapshot = state.snapshot if newest else state.in_force.snapshot or state.snapshot
        if snapshot in ("", tried):
            break
        if (document := store.snapshots.get(tried := snapshot)) is not None:
            return document
    return None


def has_foreign_boot_data(state: State) -> bool:
    """It came with the disk of another server, and nothing has written it since."""
    return bool(state.boot_data.get("instance", state.instance) != state.instance)


def _has_only_its_id_changed(state: State, same: dict[str, bool]) -> bool:
    """The id alone changes when cloud-init finds no datasource for a boot, or at last finds one."""
    if state.instance not in state.disk.values():
        return False
    for mark in (CLOUD_ID, FIRMWARE_ID):
        if mark in same:
            return same[mark]
    return state.instance == state.disk.get(CLOUD_ID) and same.get(MACHINE_ID, False)
