"""Which configs run, and in what order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from collectagent.cfn_init.model import InitError
from collectagent.cfn_init.reading import SETS, Entry, suggestion

MOST_CONFIGS = 1000  # In one set. Sets that name each other twice would double at each level.
MOST_DEPTH = 50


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
