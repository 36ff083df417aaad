"""Writes the reference in docs/settings.md from the declarations of the settings."""

import inspect
import re
from pathlib import Path

from collectagent.config import values
from collectagent.config.layers import PAIRS, READERS, SHARED
from collectagent.config.settings import REMOTE_SOURCES, SOURCES, Settings
from collectagent.metadata import paths

PAGE = Path(__file__).parents[2] / "docs/settings.md"
MARK = "`python -m tests.config.reference`. -->\n"
FIELD = re.compile(r"^(?:    #: (.*)\n)?    (\w+): (?:.*  #: (.*)|.*)$", re.MULTILINE)


def fields(holder, prefix=""):
    """Yield each field's dotted name, its default, and its line in the manual if it has one."""
    for above, key, beside in FIELD.findall(inspect.getsource(type(holder))):
        default = getattr(holder, key)
        if hasattr(default, "_fields"):
            yield from fields(default, f"{key}.")
        elif prefix + key in READERS or prefix + key in PAIRS:
            yield prefix + key, default, above or beside


def heading(name):
    section = name.rpartition(".")[0]
    if section in SOURCES:
        return "Remote sources" if section in REMOTE_SOURCES else "Sources on the server"
    return {"": "General", "rollout": "Rollout"}.get(section, "Steps and signals")


def written(name, value):
    if READERS.get(name) in (values.duration, values.interval):
        for size, unit in ((3600, "h"), (60, "m")):
            if value and not value % size:
                return f"`{value // size}{unit}`"
        return f"`{value:g}s`"
    if isinstance(value, bool):
        return f"`{value}`".lower()
    items = value if isinstance(value, tuple) else [value]
    shown = (paths.show(item) if isinstance(item, tuple) else item for item in items if item)
    return ", ".join(f"`{item}`" for item in shown)


def page():
    tables, meanings = {}, {}
    for name, default, meaning in fields(Settings()):
        key = heading(name), name.rpartition(".")[2]
        meanings[key] = meaning or meanings[key]
        names = PAIRS.get(name, [name])
        row = written(name, default), meanings[key], " †" if names[0] in SHARED else ""
        tables.setdefault(heading(name), {}).setdefault(row, []).extend(names)
    text = PAGE.read_text("utf-8").partition(MARK)[0] + MARK
    for title, rows in tables.items():
        text += f"\n## {title}\n\n| Setting | Default | Meaning |\n|---|---|---|\n"
        for (default, meaning, mark), names in rows.items():
            text += f"| `{'`, `'.join(names)}`{mark} | {default} | {meaning} |\n"
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
