"""One run: choose the configs, read them all, and apply each one's sections in their order."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from collectagent.cfn_init import accounts, commands, files, memory, packages, services, sources
from collectagent.cfn_init.build import Build, Remember, Runner
from collectagent.cfn_init.model import INIT_KEY, Action, Config, InitError
from collectagent.cfn_init.reading import (
    SETS,
    Entry,
    learn_secrets,
    read_config,
    read_logins,
    suggestion,
)
from collectagent.config.settings import Settings
from collectagent.system import process
from collectagent.system.control import Control
from collectagent.system.files import explain, make_directory
from collectagent.system.log import log, mask

MOST_CONFIGS = 1000  # In one set. Sets that name each other twice would double at each level.
MOST_DEPTH = 50


def apply(
    metadata: Mapping[str, Any],
    config_sets: Sequence[str],
    settings: Settings,
    *,
    control: Control,
    run: Runner = process.run,
    dry: bool = False,
    env: Mapping[str, str] = {},
    remember: Remember | None = None,
    keep: Path | None = None,
) -> list[Action]:
    """Raises InitError at the first failure, and what was changed before it stays.

    Every program is started through `run`, with `env` added to its environment, and with the
    settings' hook_timeout and stop_grace. A dry run only asks and downloads: it runs no command
    of the metadata, not even a test.

    Before each batch of writes, `remember` gets images of what they replace, whose bytes lie in
    the directory `keep`. A rollback restores them all, and then applies the old metadata.
    """
    learn_secrets(metadata)
    if (init := metadata.get(INIT_KEY)) is None and not services.has_been_undone():
        return []
    actions: list[Action] = []
    try:
        logins = read_logins(metadata)
        configs = [] if init is None else _chosen(Entry(init, INIT_KEY), config_sets)
        with contextlib.ExitStack() as held:
            make_directory(keep := keep or held.enter_context(memory.scratch()))
            build = Build(configs, logins, settings, control, run, dry, env, remember, keep, held)
            actions = build.actions
            if not dry:
                held.enter_context(memory.lock(control))
                services.put_back(build)
            while configs:
                _apply_config(build, configs[0])
                del configs[0]
            services.restart_own(build)
    except commands.RebootDue:
        log.info("the rest waits for the reboot")
    except OSError as error:
        raise InitError(mask(explain(error))) from None
    except InitError as error:
        error.args, error.actions = (mask(str(error)),), actions
        raise
    return actions


def _chosen(init: Entry, config_sets: Sequence[str]) -> list[Config]:
    """Read every chosen config, so that a mistake is found before anything has changed."""
    names = configs_in(init, config_sets)
    if not names:
        log.warning("nothing to do: name the one config `config`, or list some in configSets")
    read = {name: read_config(Entry(init[name].value, name)) for name in dict.fromkeys(names)}
    return [read[name] for name in names]


def _apply_config(build: Build, config: Config) -> None:
    if build.heat:
        middle = [sources, accounts]
        build.begin(config.sorted("commands"))
    else:
        middle = [accounts, sources]
        build.begin(config.sorted("groups", "users", "sources", "files", "commands"))
    for section in (packages, *middle, files, commands, services):
        section.apply(build)


def configs_in(init: Entry, asked: Sequence[str]) -> list[str]:
    """A config that is named twice runs twice. A fault in any set is an error."""
    configs = dict.fromkeys(name for name in init.map() if name != SETS)
    sets = init[SETS].map() or {"default": ["config"] if "config" in configs else []}
    flat: dict[str, list[str]] = {}

    def flatten(name: str, within: tuple[str, ...]) -> list[str]:
        if name not in sets:
            asker = f"{SETS}: {within[-1]}: " if within else ""
            hint = suggestion(name, sets) or f": there is only {', '.join(sets)}"
            raise InitError(f"{asker}there is no config set {name}{hint}")
        if name in within:
            raise InitError(f"{SETS}: {' > '.join((*within, name))} is a circle")
        if len(within) >= MOST_DEPTH:
            raise InitError(f"{SETS}: sets nest deeper than the limit of {MOST_DEPTH}")
        if name not in flat:
            found: list[str] = []
            for member in _members(sets[name]):
                if isinstance(member, dict):
                    found += flatten(_reference(member, name), (*within, name))
                elif (config := str(member)) in configs:
                    found.append(config)
                else:
                    hint = suggestion(config, configs)
                    raise InitError(f"{SETS}: {name}: there is no config {config}{hint}")
                if len(found) > MOST_CONFIGS:
                    raise InitError(f"{SETS}: {name} exceeds the limit of {MOST_CONFIGS} configs")
            flat[name] = found
        return flat[name]

    for name in sets:
        flatten(name, ())
    return [config for name in asked for config in flatten(name, ())]


def _members(written: Any) -> Iterator[Any]:
    if isinstance(written, list):
        for member in written:
            yield from _members(member)
    elif written is not None:
        yield written


def _reference(member: Mapping[str, Any], within: str) -> str:
    if "ConfigSet" not in member:
        raise InitError(f'{SETS}: {within}: another set is named as {{"ConfigSet": NAME}}')
    return str(member["ConfigSet"])
