"""Answering to the old tools' names: links, cfn-hup's service, and the way back."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from collectagent.cli import install_target
from collectagent.cli.install_target import Step, Target, is_unedited, sealed
from collectagent.system.files import make_directory
from collectagent.system.installation import FILES

GROUPS = {
    "cfn": ("cfn-init", "cfn-hup", "cfn-signal", "cfn-get-metadata"),
    "os": ("os-collect-config", "os-refresh-config", "os-apply-config"),
    "heat-config-notify": ("heat-config-notify",),
}
_LOCAL_BIN, _AWS_BIN = "/usr/local/bin", "/opt/aws/bin"
_TOOL_DIRECTORIES = (_LOCAL_BIN, _AWS_BIN, "/usr/local/sbin", "/usr/bin", "/usr/sbin", "/bin")
_UNIT = "/etc/systemd/system/cfn-hup.service"
_ENABLED = "/etc/systemd/system/multi-user.target.wants/cfn-hup.service"
_INIT_SCRIPT = "/etc/init.d/cfn-hup"
_PACKAGED_UNITS = ("/usr/lib/systemd/system/cfn-hup.service", "/lib/systemd/system/cfn-hup.service")


def link(target: Target, group: str, *, replace: bool) -> Iterator[Step]:
    for name in GROUPS[group]:
        places = _places(target, name)
        real = [p for p in places if os.path.lexists(p) and not _is_a_link_of_ours(p, target)]
        usual = (_LOCAL_BIN, _AWS_BIN) if group == "cfn" else (_LOCAL_BIN,)
        wanted = [target.well_known(f"{directory}/{name}") for directory in usual]
        if real and not replace:  # A link would hide it.
            remark = f"another tool is installed as {real[0]}"
            yield from (Step("skip", path, remark) for path in wanted)
            continue
        switched = [path for path in places if os.path.lexists(_aside(path))]
        for path in dict.fromkeys([*wanted, *real, *switched]):
            yield _link(path, target.command, is_real=path in real)
        if name == "cfn-hup":
            yield from _hup_service(target)


def unlink(target: Target, group: str) -> Iterator[Step]:
    """Undo the links that lead to this command only, since a server may have two installations."""
    for name in GROUPS[group]:
        ours = [path for path in _places(target, name) if _leads_to(path, target.command)]
        yield from map(_restore, ours)
        if name == "cfn-hup" and ours:
            yield from _no_hup_service(target)


def _places(target: Target, name: str) -> list[Path]:
    """List where a tool may be installed, each place once, though /bin may be /usr/bin."""
    places: dict[Path, Path] = {}
    for directory in map(target.well_known, _TOOL_DIRECTORIES):
        places.setdefault(directory.resolve(), directory / name)
    return list(places.values())


def _link(path: Path, command: Path, *, is_real: bool) -> Step:
    def make() -> None:
        make_directory(path.parent, 0o755)
        if is_real:
            path.replace(_aside(path))
        path.unlink(missing_ok=True)
        path.symlink_to(command)

    if is_real:
        return Step("replace", path, f"the real tool is kept as {_aside(path).name}", make)
    if _leads_to(path, command):
        return Step("keep", path)
    return Step("update" if path.is_symlink() else "create", path, f"a link to {command}", make)


def _restore(path: Path) -> Step:
    if os.path.lexists(kept := _aside(path)):
        return Step("restore", path, "the real tool", lambda: os.replace(kept, path))
    return install_target.removal(path)


def _hup_service(target: Target) -> Iterator[Step]:
    """Add the cfn-hup service that templates name, unless the server has one to run our link."""
    unit, script = target.well_known(_UNIT), target.well_known(_INIT_SCRIPT)
    for path in (unit, script, *map(target.well_known, _PACKAGED_UNITS)):
        if os.path.lexists(path) and not _is_a_file_of_ours(path):
            yield Step("keep", path, "it is cfn-hup's service")
            return
    text = target.unit(FILES / "systemd/cfn/cfn-hup.service", ())
    yield install_target.file(unit, sealed(text), 0o644)
    if script.parent.is_dir():  # Making it would break a later install of Red Hat's chkconfig.
        content = sealed((FILES / "systemd/cfn/cfn-hup.init").read_text("utf-8"))
        yield install_target.file(script, content, 0o755)


def _no_hup_service(target: Target) -> Iterator[Step]:
    unit, enabled, script = map(target.well_known, (_UNIT, _ENABLED, _INIT_SCRIPT))
    if _is_a_file_of_ours(unit) and enabled.is_symlink():
        yield install_target.removal(enabled)
    yield from map(install_target.removal, filter(_is_a_file_of_ours, (unit, script)))


def _aside(path: Path) -> Path:
    return path.with_name(f".{path.name}.before-collectagent")


def _leads_to(path: Path, command: Path) -> bool:
    return path.is_symlink() and path.readlink() == command


def _is_a_link_of_ours(path: Path, target: Target) -> bool:
    return path.is_symlink() and path.readlink().name in ("collectagent", target.command.name)


def _is_a_file_of_ours(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and is_unedited(path.read_bytes())
