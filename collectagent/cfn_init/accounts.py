"""The sections `groups` and `users`."""

from __future__ import annotations

import grp
import pwd

from collectagent.cfn_init.build import Build, native
from collectagent.cfn_init.model import InitError, User


def apply(build: Build) -> None:
    for name, gid in build.config.groups.items():
        with build.item("groups", name):
            _group(build, name, gid)
    for name, user in build.config.users.items():
        with build.item("users", name):
            _user(build, name, user)


def user_named(name: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(native(name))
    except KeyError:
        return None


def group_named(name: str) -> grp.struct_group | None:
    try:
        return grp.getgrnam(native(name))
    except KeyError:
        return None


def _group(build: Build, name: str, gid: int | None) -> None:
    if found := group_named(name):
        _require_id("gid", found.gr_gid, gid)
    elif build.change(name, "create", "there is no such group"):
        flags = [*_system(build), *_option("-g", gid)]
        build.call(build.program("groupadd"), *flags, name).require_success()


def _user(build: Build, name: str, user: User) -> None:
    groups = {group: group_named(group) for group in user.groups}
    for group, known in groups.items():
        if not known and ("groups", group) not in build.foreseen:
            raise InitError(f"there is no group {group}: add it under groups")
    if not (found := user_named(name)):
        if build.change(name, "create", "there is no such user"):
            flags = [*_system(build, "-M"), "--shell", "/sbin/nologin", *_option("-d", user.home)]
            flags += [*_option("-u", user.uid), *_option("-G", ",".join(groups))]
            flags += ["-g", name] if group_named(name) else []  # Or useradd would try to make it.
            build.call(build.program("useradd"), *flags, name).require_success()
        return
    _require_id("uid", found.pw_uid, user.uid)
    flags, reasons = [], []
    if joins := [group for group, known in groups.items() if not known or name not in known.gr_mem]:
        flags += ["-a", "-G", ",".join(joins)]
        reasons.append(f"it is not in {', '.join(joins)}")
    if user.home not in ("", found.pw_dir):
        flags += ["-d", user.home]
        reasons.append(f"its home is {found.pw_dir}")
    if flags and build.change(name, "modify", ", and ".join(reasons)):
        build.call(build.program("usermod"), *flags, name).require_success()


def _require_id(kind: str, found: int, wanted: int | None) -> None:
    if wanted not in (None, found):
        raise InitError(
            f"it exists with {kind} {found}, not {wanted}: ask for {found}, or for none"
        )


def _system(build: Build, *more: str) -> list[str]:
    """Heat's cfn-init makes ordinary accounts."""
    return [] if build.heat else [*more, "-r"]


def _option(flag: str, value: str | int | None) -> list[str]:
    return [] if value in (None, "") else [flag, str(value)]
