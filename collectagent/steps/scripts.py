"""One run of one software deployment: a script, or heat-agents' hook for its group."""

from __future__ import annotations

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

from collectagent.core.facts import Ending
from collectagent.core.records import CFN_INIT, marker_key
from collectagent.errors import AgentError, ConfigError, DocumentError
from collectagent.metadata.deployments import Deployment, named
from collectagent.metadata.document import Document, as_text, parse
from collectagent.signals.outbox import failure, is_failure
from collectagent.state.logs import MOST_BYTES
from collectagent.state.workspace import Workspace, workspace
from collectagent.steps.launcher import Launcher, View
from collectagent.system import files
from collectagent.system.host import system_path
from collectagent.system.log import mask, secrets
from collectagent.system.output import Output
from collectagent.system.process import Command, Result
from collectagent.system.trust import require_trusted

_MOST_PRINTED = 2**20  # Heat takes no more.
_MOST_FROM_HOOK = 16 * 2**20
# When their program is not installed, these hooks print nothing and exit 0.
_SILENT_WHEN_UNABLE = ("ansible", "puppet")
_REFRESH_BASES = ("/usr/libexec/os-refresh-config", "/opt/stack/os-config-refresh")
# Alone, the hook that has this in it would start the last compose file, and report success.
_NEEDS_COMPANION = b"HEAT_DOCKER_COMPOSE_WORKING"
_WITHDRAWN = "was ended, because the stack no longer waits for it (deployments.withdrawn is stop)"


def run_deployment(
    launcher: Launcher, deployment: Deployment, view: View, reason: str
) -> tuple[Ending, Document | None]:
    """How it has ended, and its result for Heat if it has one."""
    settings = view.settings
    secrets.learn("deployment", deployment.entry)  # It may leave the metadata while it runs.
    try:
        with workspace(launcher.store) as space:
            entry = space.write_json("deployment.json", deployment.entry)
            env = launcher.environment(space, view)
            command = Command(
                (),
                env | {"COLLECTAGENT_DEPLOYMENT": str(entry), "COLLECTAGENT_REASON": reason},
                timeout=settings.deployments.timeout,
                grace=settings.stop_grace,
                cancelled=lambda: launcher.agent.is_withdrawn(deployment.id),
            )
            if deployment.group == "script":
                result, ended = _run_script(launcher, deployment, command)
            elif not (hook := find_hook(deployment.group, settings.deployments.hooks_dir)):
                from collectagent.steps import cfn_init  # Few servers need its engine.

                result, ended = cfn_init.deploy(launcher, deployment, view, command)
            else:
                result, ended = _run_companion(launcher, deployment, view, hook, command, space)
                if not ended.problem:
                    command = command._replace(argv=[str(hook)])
                    result, ended = _run_hook(launcher, deployment, command)
            wants_reboot = space.wants_reboot() and not is_failure(deployment, result)
    except AgentError as error:
        return Ending("failed", str(error)), None
    except OSError as error:
        return Ending("failed", f"cannot run the deployment: {files.explain(error)}"), None
    ending = Ending("applied", printed={f"deployment {deployment.name}": _ends(result)})
    if ended.cancelled:
        return ending, failure(_WITHDRAWN)
    if ended.interrupted and settings.deployments.interrupted != "fail":
        return ending._replace(status="interrupted", error=ended.problem), None
    return (ending._replace(status="rebooting"), None) if wants_reboot else (ending, result)


def _ends(result: Document) -> str:
    half = MOST_BYTES // 2
    streams = (as_text(result.get(name) or "") for name in ("deploy_stdout", "deploy_stderr"))
    ends = (secrets.redactor.mask(s[-half:], cut_before=len(s) > half) for s in streams if s)
    return "".join(end.removesuffix("\n") + "\n" for end in ends)


def find_hook(group: str, directories: tuple[Path, ...]) -> Path | None:
    """Find a group's hook. cfn-init gives None if it has none, since that one is built in."""
    name = re.sub(r"[^\w-]", "", group, flags=re.ASCII)
    first = os.environ.get("HEAT_CONFIG_HOOKS")
    searched = [*([Path(first).absolute()] if first else []), *directories]
    for directory in searched:
        if name and os.path.isfile(directory / name):
            require_trusted(directory / name)
            return directory / name
    if group == CFN_INIT:
        return None
    raise ConfigError(
        f"this server has no hook for the group {group}: install heat-agents' hook for it in "
        + " or ".join(map(str, searched))
    )


def _run_script(
    launcher: Launcher, deployment: Deployment, base: Command
) -> tuple[Document, Result]:
    directory = launcher.store.scripts
    script = directory / marker_key(deployment.id)
    files.make_directory(directory)
    launcher.store.remove_script(deployment.id)
    files.write_atomically(script, as_text(deployment.config or "").encode(errors="replace"), 0o700)
    inputs = {item["name"]: _as_variable(item) for item in named(deployment.entry.get("inputs"))}
    env = {**base.env, **inputs, "heat_outputs_path": str(script)}
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    command = base._replace(argv=[str(script)], env=env, cwd=directory, shell=shell)
    stdout, stderr = (Output(deployment.name, keep=_MOST_PRINTED) for _ in range(2))
    result = launcher.run("deployment", command, stdout, stderr)
    outputs = {}
    for name in deployment.outputs:
        with contextlib.suppress(OSError, ValueError):
            if "/" not in name and (path := Path(f"{script}.{name}")).is_file():
                outputs[name] = files.read_bounded(path).decode(errors="replace")
    return outputs | _streams("the script", result, stdout.text, stderr.text), result


def _run_companion(
    launcher: Launcher,
    deployment: Deployment,
    view: View,
    hook: Path,
    command: Command,
    space: Workspace,
) -> tuple[Document, Result]:
    """The container groups have a second script, which reads the whole list before the hook."""
    name, chosen = f"50-heat-config-{hook.name}", os.environ.get("OS_REFRESH_CONFIG_BASE_DIR")
    bases = [Path(chosen).absolute()] if chosen else map(system_path, _REFRESH_BASES)
    places = [base / "configure.d" / name for base in bases]
    if not (script := next(filter(os.path.isfile, places), None)):
        if hook.name == "docker-compose" and _NEEDS_COMPANION in files.read_bounded(hook):
            raise ConfigError(
                f"the docker-compose hook needs heat-agents' {name}, which writes the compose "
                f"file: install it as {places[0]}"
            )
        return {}, Result(0)
    require_trusted(script)
    listing = space.write_json("heat-config", [_as_listed(each) for each in view.deployments])
    env = {**command.env, "HEAT_SHELL_CONFIG": str(listing)}
    command = command._replace(argv=[str(script)], env=env, cwd=Path("/"))
    printed = Output(deployment.name, keep=_MOST_PRINTED)
    result = launcher.run("deployment", command, printed, printed)
    return _streams(name, result, "", printed.masked), result


def _run_hook(
    launcher: Launcher, deployment: Deployment, command: Command
) -> tuple[Document, Result]:
    inputs = [
        {**item, "value": _as_variable(item)} if _is_string(item) else item
        for item in named(deployment.entry.get("inputs"))
    ]
    entry = {**_as_listed(deployment), "inputs": inputs}
    command = command._replace(stdin=json.dumps(entry).encode(), cwd=Path("/"))
    stdout, stderr = Output(keep=_MOST_FROM_HOOK), Output(deployment.name, keep=_MOST_PRINTED)
    result = launcher.run("deployment", command, stdout, stderr)
    who = f"the {deployment.group} hook"
    try:
        reply = parse(stdout.tail)
    except DocumentError:
        reply = None
    if reply is not None and (not result.problem or is_failure(deployment, reply)):
        return reply, result
    if not result.problem and stdout.cut:
        return failure(f"{who} printed a result of more than 16 MiB"), result
    if not result.problem and not stdout.tail and deployment.group in _SILENT_WHEN_UNABLE:
        return failure(f"{who} did nothing: is {deployment.group} installed?"), result
    # These hooks log every input, passwords too.
    streams = _streams(who, result, stdout.masked, stderr.masked)
    return {**(reply or {}), **streams}, result


def _as_listed(deployment: Deployment) -> Document:
    """A component is given as the config that it has for this action."""
    return {**deployment.entry, "group": deployment.group, "config": deployment.config}


def _streams(who: str, result: Result, stdout: str, stderr: str) -> Document:
    # Templates read a script's stderr, so its own exit adds nothing to that.
    plain_exit = result.problem.startswith("exited") and who == "the script"
    if result.problem and not plain_exit:
        stderr += f"\n{who} {mask(result.problem)}\n"
    return {"deploy_stdout": stdout, "deploy_stderr": stderr, "deploy_status_code": result.status}


def _is_string(item: Document) -> bool:
    return bool(item.get("type", "String") == "String")


def _as_variable(item: Document) -> str:
    """Scalars keep heat-config's spellings, `True` and `None`, for which scripts test."""
    value: Any = item.get("value", "")
    if value is None and not _is_string(item):
        return ""
    return json.dumps(value) if isinstance(value, (dict, list)) else str(value)
