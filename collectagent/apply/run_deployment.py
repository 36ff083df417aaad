"""One run of one software deployment: a script, or heat-agents' hook for its group."""

from __future__ import annotations

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

from collectagent.apply.launcher import Launcher
from collectagent.apply.view import View
from collectagent.errors import AgentError, ConfigError, DocumentError
from collectagent.metadata.deployments import Deployment, named
from collectagent.metadata.document import Document, as_text, parse
from collectagent.state.store import marker_key
from collectagent.state.workspace import workspace
from collectagent.system import files
from collectagent.system.log import mask
from collectagent.system.output import Output
from collectagent.system.process import Command, Result
from collectagent.system.trust import require_trusted

_MOST_PRINTED = 2**20  # Heat takes no more.
_MOST_FROM_HOOK = 16 * 2**20
# When their program is not installed, these hooks print nothing and exit 0.
_SILENT_WHEN_UNABLE = ("ansible", "puppet")


def run_deployment(launcher: Launcher, deployment: Deployment, view: View) -> tuple[Document, bool]:
    """Its result, and whether the agent's stop cut it short."""
    settings = view.settings
    try:
        with workspace(launcher.store) as space:
            entry = space.write_json("deployment.json", deployment.entry)
            env = launcher.environment(space, view) | {"COLLECTAGENT_DEPLOYMENT": str(entry)}
            command = Command(
                (), env, timeout=settings.deployments.timeout, grace=settings.stop_grace
            )
            if deployment.group == "script":
                return _run_script(launcher, deployment, command)
            hook = find_hook(deployment.group, settings.deployments.hooks_dir)
            return _run_hook(launcher, deployment, command._replace(argv=[str(hook)]))
    except AgentError as error:
        return failure(str(error)), False
    except OSError as error:
        return failure(f"cannot run the deployment: {files.explain(error)}"), False


def failure(reason: str) -> Document:
    return {"deploy_stdout": "", "deploy_stderr": mask(reason), "deploy_status_code": 1}


def find_hook(group: str, directories: tuple[Path, ...]) -> Path:
    name = re.sub(r"[^\w-]", "", group, flags=re.ASCII)
    first = os.environ.get("HEAT_CONFIG_HOOKS")
    searched = [*([Path(first).absolute()] if first else []), *directories]
    for directory in searched:
        if name and os.path.isfile(directory / name):
            require_trusted(directory / name)
            return directory / name
    raise ConfigError(
        f"this server has no hook for the group {group}: install heat-agents' hook for it in "
        + " or ".join(map(str, searched))
    )


def _run_script(launcher: Launcher, deployment: Deployment, base: Command) -> tuple[Document, bool]:
    directory = launcher.store.scripts
    script = directory / marker_key(deployment.id)
    files.make_directory(directory)
    for stale in directory.glob(f"{script.name}.*"):
        stale.unlink()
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
    return outputs | _streams("the script", result, stdout.text, stderr.text), result.interrupted


def _run_hook(
    launcher: Launcher, deployment: Deployment, command: Command
) -> tuple[Document, bool]:
    inputs = [
        {**item, "value": _as_variable(item)} if _is_string(item) else item
        for item in named(deployment.entry.get("inputs"))
    ]
    entry = {**deployment.entry, "group": deployment.group, "config": deployment.config}
    command = command._replace(
        stdin=json.dumps({**entry, "inputs": inputs}).encode(), cwd=Path("/")
    )
    stdout, stderr = Output(keep=_MOST_FROM_HOOK), Output(deployment.name, keep=_MOST_PRINTED)
    result = launcher.run("deployment", command, stdout, stderr)
    who = f"the {deployment.group} hook"
    try:
        reply = parse(stdout.tail)
    except DocumentError:
        reply = None
    if reply is not None and (not result.problem or is_failure(deployment, reply)):
        return reply, result.interrupted
    if not result.problem and stdout.cut:
        return failure(f"{who} printed a result of more than 16 MiB"), False
    if not result.problem and not stdout.tail and deployment.group in _SILENT_WHEN_UNABLE:
        return failure(f"{who} did nothing: is {deployment.group} installed?"), False
    # These hooks log every input, passwords too.
    streams = _streams(who, result, stdout.masked, stderr.masked)
    return {**(reply or {}), **streams}, result.interrupted


def is_failure(deployment: Deployment, result: Document) -> bool:
    """As Heat judges it."""
    errors = (o["name"] for o in named(deployment.entry.get("outputs")) if o.get("error_output"))
    code = result.get("deploy_status_code")
    return bool(code and str(code) != "0") or any(name in result for name in errors)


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
