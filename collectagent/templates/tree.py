"""A directory of templates, each of which stands for the same path under a root."""

from __future__ import annotations

import contextlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path

from collectagent.metadata.document import MAX_BYTES, TOO_BIG, Document, digest
from collectagent.system import process
from collectagent.system.control import Control
from collectagent.system.files import explain, version_of
from collectagent.system.log import log
from collectagent.system.output import Output
from collectagent.system.trust import require_trusted, require_trusted_entry
from collectagent.templates import control_file, mustache
from collectagent.templates.error import TemplateError
from collectagent.templates.rendered import Attributes, Rendered

CONTROL_SUFFIX = ".oac"
PARTIAL_SUFFIX = ".mustache"


def fingerprint(directory: Path) -> str:
    """Changes when any template or control file does, and reads none. Empty if there are none."""
    try:
        versions = [(name, version_of(name)) for name in _files(directory)]
    except OSError as error:
        return digest(explain(error))  # Rendering will say what is wrong.
    return digest(versions) if versions else ""


def render(
    directory: Path,
    document: Document,
    root: Path,
    *,
    control: Control | None = None,
    timeout: float = math.inf,
    partials: Path | None = None,
) -> list[Rendered]:
    """Render everything and write nothing. `timeout` bounds each executable template.

    Unless `partials` names another place for them, they are the tree's top-level *.mustache files.
    """
    files = []
    with _reading():
        for template in _templates(directory):
            if not partials and template.parent == directory and template.suffix == PARTIAL_SUFFIX:
                continue
            attributes = _attributes(template)
            if os.access(template, os.X_OK):
                content = _run(template, document, control, timeout)
            else:
                engine = mustache.Engine(partials or directory, control, timeout)
                content = engine.render_file(template, document)
            relative = template.relative_to(directory)
            wanted = content if content or attributes.allow_empty else None
            files.append(Rendered(f"/{relative}", root / relative, wanted, attributes))
    return files


def validate(directory: Path) -> None:
    """Check the syntax and the control files, without metadata and without running anything."""
    with _reading():
        for template in _templates(directory):
            _attributes(template)
            if not os.access(template, os.X_OK):
                mustache.check(template)


def require_trusted_tree(directory: Path) -> None:
    """Whoever can write a template can write any file, and run any program, as the agent."""
    with _reading():
        require_trusted(directory)
        for parent, directories, files in os.walk(directory):
            for name in (*directories, *files):
                require_trusted_entry(Path(parent, name))


def _files(directory: Path) -> list[str]:
    def refuse(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    walk = os.walk(directory, onerror=refuse)
    return sorted(os.path.join(parent, name) for parent, _, names in walk for name in names)


def _templates(directory: Path) -> Iterator[Path]:
    for name in _files(directory):
        if name.endswith(CONTROL_SUFFIX):
            if not os.path.isfile(name.removesuffix(CONTROL_SUFFIX)):
                log.warning("%s controls nothing: name it after its template", name)
        elif os.path.isfile(name):
            yield Path(name)
        else:
            raise TemplateError(f"{name} is neither a file nor a link to one: remove it")


def _attributes(template: Path) -> Attributes:
    path = template.with_name(template.name + CONTROL_SUFFIX)
    if not path.is_file():
        return Attributes()
    return control_file.read(path)


def _run(template: Path, document: Document, control: Control | None, timeout: float) -> bytes:
    stdin = json.dumps(document).encode()
    command = process.Command([os.path.abspath(template)], stdin=stdin, timeout=timeout, shell=None)
    stdout, stderr = Output(keep=MAX_BYTES), Output(keep=1024)
    result = process.run(command, stdout, stderr, control)
    if result.problem:
        said = f": {stderr.masked.strip()}" if stderr.text.strip() else ""
        if result.status == 126 and not said:
            said = " (a program needs a #! line, and a Mustache template must not be executable)"
        raise TemplateError(f"{template} {result.problem}{said}")
    if stdout.cut:
        raise TemplateError(f"the output of {template} {TOO_BIG}")
    return stdout.tail


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TemplateError(f"cannot read the templates: {explain(error)}") from None
