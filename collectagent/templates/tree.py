"""A directory of templates, each of which stands for the same path under a root."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from collectagent.metadata.document import MAX_BYTES, TOO_BIG, Document, digest
from collectagent.system import process
from collectagent.system.control import Control
from collectagent.system.files import PARTIAL_PREFIX, explain, is_leftover, version_of
from collectagent.system.log import log
from collectagent.system.output import Output
from collectagent.system.trust import require_trusted, require_trusted_entry
from collectagent.templates import control_file, mustache
from collectagent.templates.error import TemplateError
from collectagent.templates.rendered import Attributes, Rendered

CONTROL_SUFFIX = ".oac"
PARTIAL_SUFFIX = ".mustache"
_HIDDEN_LEFTOVER = re.compile(
    rf"\.(git|hg|svn|bzr|DS_Store|[#_].*|.+\.sw[a-p]|.+\.kate-swp)|{re.escape(PARTIAL_PREFIX)}.*"
)
_MOST_KEYS_NAMED = 10


class _Listing(NamedTuple):
    files: list[str]  # Templates, partials and control files.
    leftovers: list[str]
    linked_directories: list[str]


def fingerprint(directory: Path) -> str:
    """Changes when any template or control file does, and reads none. Empty if there are none."""
    try:
        versions = [(name, version_of(name)) for name in _list(directory).files]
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
    missing_keys: str = "warn",
    engine: type[mustache.Engine] = mustache.Engine,
) -> list[Rendered]:
    """Render everything and write nothing. `timeout` bounds each template.

    Unless `partials` names another place for them, they are the tree's top-level *.mustache files.
    """
    files = []
    with _reading():
        listing = _list(directory)
        for remark in _oversights(listing):
            log.warning("%s", remark)
        for template in _templates(listing):
            if not partials and _is_partial(template, directory):
                continue
            attributes = _attributes(template)
            warnings: tuple[str, ...] = ()
            if os.access(template, os.X_OK):
                content = _run(template, document, control, timeout)
            else:
                expanding = engine(partials or directory, control, timeout)
                content = expanding.render_file(template, document)
                warnings = _missing(expanding, attributes.missing_keys or missing_keys)
            relative = template.relative_to(directory)
            wanted = content if content or attributes.allow_empty else None
            files.append(Rendered(f"/{relative}", root / relative, wanted, attributes, warnings))
    return files


def validate(directory: Path, *, accounts: bool = True) -> None:
    """Check the syntax and the control files, without metadata and without running anything.

    Without `accounts`, owners and groups need not exist yet.
    """
    with _reading():
        for template in _templates(_list(directory)):
            _attributes(template, accounts=accounts)
            if not os.access(template, os.X_OK):
                mustache.check(template)


def missing_keys_in(
    directory: Path, document: Document, *, missing_keys: str = "warn", timeout: float = 60
) -> list[str]:
    """The warnings that `render` would give, or its error where they fail it. No program is run."""
    warnings: list[str] = []
    with _reading():
        for template in _templates(_list(directory)):
            if not _is_partial(template, directory) and not os.access(template, os.X_OK):
                engine = mustache.Engine(directory, None, timeout)
                engine.render_file(template, document)
                policy = _attributes(template, accounts=False).missing_keys or missing_keys
                warnings += _missing(engine, policy)
    return list(dict.fromkeys(warnings))


def remarks_on(directory: Path) -> list[str]:
    """A sentence on each thing in the tree that has no effect."""
    with _reading():
        listing = _list(directory)
    remedy = "is passed over as a leftover: to render it, give it a control file"
    return [*_oversights(listing), *(f"{name} {remedy}" for name in listing.leftovers)]


def require_trusted_tree(directory: Path) -> None:
    """Whoever can write a template can write any file, and run any program, as the agent."""
    with _reading():
        require_trusted(directory)
        for path, _ in _walk(directory, []):
            require_trusted_entry(path)


def _walk(directory: Path, leftovers: list[str]) -> Iterator[tuple[str, bool]]:
    """Each entry that counts, and whether it is or leads to a directory."""

    def refuse(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    for parent, directories, files in os.walk(directory, onerror=refuse):
        controlled = {n.removesuffix(CONTROL_SUFFIX) for n in files if n.endswith(CONTROL_SUFFIX)}
        passed_over = set(filter(_is_leftover, (*directories, *files))) - controlled
        leftovers += (os.path.join(parent, name) for name in passed_over)
        directories[:] = (name for name in directories if name not in passed_over)
        yield from ((os.path.join(parent, name), True) for name in directories)
        yield from ((os.path.join(parent, n), False) for n in files if n not in passed_over)


def _is_leftover(name: str) -> bool:
    """As among hooks, except that a dot-file may well be meant."""
    return bool(_HIDDEN_LEFTOVER.fullmatch(name)) or is_leftover(name.lstrip("."))


def _list(directory: Path) -> _Listing:
    leftovers: list[str] = []
    entries = sorted(_walk(directory, leftovers))
    files = [path for path, is_directory in entries if not is_directory]
    links = [path for path, is_directory in entries if is_directory and os.path.islink(path)]
    return _Listing(files, sorted(leftovers), links)


def _oversights(listing: _Listing) -> Iterator[str]:
    for name in listing.linked_directories:
        yield f"{name} is a link to a directory, and is not entered: copy it, or link each file"
    for name in listing.files:
        if name.endswith(CONTROL_SUFFIX):
            controlled = name.removesuffix(CONTROL_SUFFIX)
            rescued = os.path.isdir(controlled) and _is_leftover(os.path.basename(controlled))
            if not rescued and not os.path.isfile(controlled):
                yield f"{name} controls nothing: name it after its template"


def _templates(listing: _Listing) -> Iterator[Path]:
    for name in listing.files:
        if name.endswith(CONTROL_SUFFIX):
            continue
        if not os.path.isfile(name):
            raise TemplateError(f"{name} is neither a file nor a link to one: remove it")
        yield Path(name)


def _is_partial(template: Path, directory: Path) -> bool:
    return template.parent == directory and template.suffix == PARTIAL_SUFFIX


def _attributes(template: Path, *, accounts: bool = True) -> Attributes:
    path = template.with_name(template.name + CONTROL_SUFFIX)
    if not os.path.lexists(path) or path.is_dir():
        return Attributes()
    if not path.is_file():  # To go on would give a secret the default mode.
        raise TemplateError(f"{path} is neither a file nor a link to one: mend it or remove it")
    return control_file.read(path, accounts=accounts)


def _missing(engine: mustache.Engine, policy: str) -> tuple[str, ...]:
    warnings = tuple(engine.missing.values())
    if warnings and policy == "fail":
        more = len(warnings) - _MOST_KEYS_NAMED
        named = "; ".join(warnings[:_MOST_KEYS_NAMED]) + (f"; and {more} more" if more > 0 else "")
        raise TemplateError(f"{named}: correct the name, or put an optional key in a section")
    return warnings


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
