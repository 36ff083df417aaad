"""One run: read all that is asked for, then apply each config's sections in their order."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from collectagent.cfn_init import accounts, commands, files, memory, packages, services, sources
from collectagent.cfn_init.build import Build, Runner
from collectagent.cfn_init.config_sets import configs_in
from collectagent.cfn_init.downloads import Downloads
from collectagent.cfn_init.model import INIT_KEY, Config
from collectagent.cfn_init.outcome import Action, InitError
from collectagent.cfn_init.reading import Entry, learn_secrets, read_config, read_logins
from collectagent.config.settings import Settings
from collectagent.system import process
from collectagent.system.control import Control
from collectagent.system.files import explain
from collectagent.system.log import log, mask


def apply(
    metadata: Mapping[str, Any],
    config_sets: Sequence[str],
    settings: Settings,
    *,
    control: Control,
    run: Runner = process.run,
    dry: bool = False,
    env: Mapping[str, str] = {},
) -> list[Action]:
    """Raises InitError at the first failure, and what was changed before it stays.

    Every program is started through `run`, with `env` added to its environment, and with the
    settings' hook_timeout and stop_grace. A dry run only asks and downloads: it runs no command
    of the metadata, not even a test. Without an Init key there is nothing to do.
    """
    learn_secrets(metadata)
    if metadata.get(INIT_KEY) is None:
        return []
    actions: list[Action] = []
    try:
        configs = _chosen(Entry(metadata[INIT_KEY], INIT_KEY), config_sets)
        downloads = Downloads(read_logins(metadata), settings, control)
        with contextlib.closing(downloads), contextlib.ExitStack() as held:
            if not dry:
                held.enter_context(memory.lock(control))
            build = Build(configs, settings, control, run, dry, env, downloads, actions)
            for config in configs:
                _apply_config(build, config)
            services.restart_own(build)
    except OSError as error:
        raise InitError(mask(explain(error))) from None
    except InitError as error:
        error.args, error.actions = (mask(str(error)),), actions
        raise
    return actions


def _chosen(init: Entry, config_sets: Sequence[str]) -> list[Config]:
    """So a mistake in the last config is found before the first has changed anything."""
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
