"""A directory of templates, each of which stands for the same path under a root."""

from __future__ import annotations

import contextlib
import difflib
import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from collectagent.errors import TemplateError
from collectagent.metadata.document import MAX_BYTES, TOO_BIG, Document, digest
from collectagent.metadata.redaction import is_secret
from collectagent.system import process
from collectagent.system.control import Control
from collectagent.system.files import PARTIAL_PREFIX, explain, is_leftover, version_of
from collectagent.system.log import log, mask, secrets
from collectagent.system.output import Output
from collectagent.system.trust import require_trusted, require_trusted_entry
from collectagent.templates import mustache, target
from collectagent.templates.rendered import Attributes, Rendered

CONTROL_SUFFIX = ".oac"
PARTIAL_SUFFIX = ".mustache"
_HIDDEN_LEFTOVER = re.compile(
    rf"\.(git|hg|svn|bzr|DS_Store|[#_].*|.+\.sw[a-p]|.+\.kate-swp)|{re.escape(PARTIAL_PREFIX)}.*"
)
_PUBLIC_KEY = re.compile(r"(?:ssh|ecdsa|sk)-[\w@.-]+ AAAA[\w+/=]+(?: .*)?")


class _Listing(NamedTuple):
    files: list[str]  # Templates, partials and control files.
    leftovers: list[str]


def fingerprint(directory: Path, *, required: bool = False) -> str:
    """Give a digest that changes when any file of the tree does, without reading one.

    It is empty if there is nothing to render. A directory that is `required` must exist.
    """
    try:
        versions = [(name, version_of(name)) for name in _list(directory, required=required).files]
    except (OSError, TemplateError) as error:
        return digest(str(error))  # Rendering will say what is wrong.
    return digest(versions) if versions else ""


def render(
    directory: Path,
    document: Document,
    root: Path,
    *,
    control: Control | None = None,
    timeout: float = math.inf,
    missing_keys: str = "warn",
    required: bool = False,
    as_original: bool = False,
) -> list[Rendered]:
    """Render everything and write nothing. `timeout` bounds each template.

    `as_original` keeps the oddities of os-apply-config, for its drop-in: partials come from the
    current directory, linked directories are passed over, and a bare mode is decimal.
    """
    files, hints = [], mustache.MOST_NAMED
    secrets.learn("templates", document)
    with _reading():
        listing = _list(directory, required=required, enters_links=not as_original)
        for remark in _stray_control_files(listing, strict=not as_original):
            log.warning("%s", remark)
        for template in _templates(listing):
            if not as_original and _is_partial(template, directory):
                continue
            attributes = _attributes(template, as_original=as_original)
            engine = mustache.Engine(Path() if as_original else directory, control, timeout)
            engine.trims_lone_tags, engine.hints = not as_original, hints
            if os.access(template, os.X_OK):
                content = _run(template, document, control, timeout)
                values = {("", content.decode(errors="replace"))}
            else:
                content = engine.render_file(template, document)
                values, hints = engine.values, engine.hints
            warnings = _missing(engine, attributes.missing_keys or missing_keys)
            relative = template.relative_to(directory)
            wanted = content if content or attributes.allow_empty else None
            file = Rendered(f"/{relative}", root / relative, wanted, attributes, warnings)
            is_open = attributes.mode is None and target.is_open_to_all(file.target, root)
            files.append(file._replace(secret=is_open and _has_secret(values)))
    return files


def validate(directory: Path, *, accounts: bool = True, required: bool = False) -> None:
    """Check the syntax and the control files, without metadata and without running anything.

    Without `accounts`, owners and groups need not exist yet.
    """
    with _reading():
        for template in _templates(_list(directory, required=required)):
            _attributes(template, accounts=accounts)
            if not os.access(template, os.X_OK):
                mustache.check(template)


def missing_keys_in(
    directory: Path, document: Document, *, missing_keys: str = "warn", timeout: float = 60
) -> list[str]:
    """Give the warnings that `render` would, or raise as it would. No program is run."""
    warnings: list[str] = []
    hints = mustache.MOST_NAMED
    with _reading():
        for template in _templates(_list(directory)):
            if not _is_partial(template, directory) and not os.access(template, os.X_OK):
                engine = mustache.Engine(directory, None, timeout)
                engine.hints = hints
                engine.render_file(template, document)
                policy = _attributes(template, accounts=False).missing_keys or missing_keys
                warnings += _missing(engine, policy)
                hints = engine.hints
    return list(dict.fromkeys(warnings))


def remarks_on(directory: Path) -> list[str]:
    """Give a sentence on each thing in the tree that has no effect."""
    with _reading():
        listing = _list(directory)
    remedy = "is passed over as a leftover: to render it, give it a control file"
    strays = _stray_control_files(listing, strict=True)
    return [*strays, *(f"{name} {remedy}" for name in listing.leftovers)]


def require_trusted_tree(directory: Path) -> None:
    """Whoever can write a template can write any file, and run any program, as the agent."""
    with _reading():
        require_trusted(directory)
        for path, _ in _walk(directory, [], enters_links=True):
            require_trusted_entry(path)


def _walk(directory: Path, leftovers: list[str], enters_links: bool) -> Iterator[tuple[str, bool]]:
    """Yield each entry that counts, and whether it is or leads to a directory."""

    def refuse(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    for parent, directories, files in os.walk(directory, onerror=refuse, followlinks=enters_links):
        if parent != str(directory) and os.path.islink(parent):
            _require_no_loop(Path(parent))
        controlled = {n.removesuffix(CONTROL_SUFFIX) for n in files if n.endswith(CONTROL_SUFFIX)}
        passed_over = set(filter(_is_leftover, (*directories, *files))) - controlled
        leftovers += (os.path.join(parent, name) for name in passed_over)
        directories[:] = (name for name in directories if name not in passed_over)
        yield from ((os.path.join(parent, name), True) for name in directories)
        yield from ((os.path.join(parent, n), False) for n in files if n not in passed_over)


def _require_no_loop(link: Path) -> None:
    if any(above.resolve().is_relative_to(link.resolve()) for above in link.parents):
        raise TemplateError(f"{link} is a link to a directory that holds it: remove it")


def _is_leftover(name: str) -> bool:
    """Judge a name as among hooks, except that a dot-file may well be meant."""
    return bool(_HIDDEN_LEFTOVER.fullmatch(name)) or is_leftover(name.lstrip("."))


def _list(directory: Path, *, required: bool = False, enters_links: bool = True) -> _Listing:
    if not directory.exists() and (required or directory.is_symlink()):
        raise TemplateError(f"there is no directory {directory}: correct templates_dir, or make it")
    leftovers: list[str] = []
    entries = sorted(_walk(directory, leftovers, enters_links))
    return _Listing([path for path, is_directory in entries if not is_directory], sorted(leftovers))


def _stray_control_files(listing: _Listing, *, strict: bool) -> Iterator[str]:
    """Yield a remark on each. A misspelt one would cost its template a mode or a validator."""
    for name in listing.files:
        controlled = Path(name.removesuffix(CONTROL_SUFFIX))
        if not name.endswith(CONTROL_SUFFIX) or controlled.is_file():
            continue
        if controlled.is_dir() and _is_leftover(controlled.name):
            continue
        if strict and (meant := _probably_meant(controlled, listing)):
            raise TemplateError(
                f"{name} controls nothing: rename it to {meant}{CONTROL_SUFFIX}, or remove it"
            )
        yield f"{name} controls nothing: name it after its template"


def _probably_meant(absent: Path, listing: _Listing) -> str | None:
    """Find a template beside an absent one that has a like name, and no control file."""
    names = {path.name for path in map(Path, listing.files) if path.parent == absent.parent}
    bare = [
        n
        for n in sorted(names)
        if not n.endswith(CONTROL_SUFFIX) and n + CONTROL_SUFFIX not in names
    ]
    extended = (name for name in bare if name.startswith(f"{absent.name}."))
    return next(iter([*extended, *difflib.get_close_matches(absent.name, bare, 1, 0.85)]), None)


def _templates(listing: _Listing) -> Iterator[Path]:
    for name in listing.files:
        if name.endswith(CONTROL_SUFFIX):
            continue
        if not os.path.isfile(name):
            raise TemplateError(f"{name} is neither a file nor a link to one: remove it")
        yield Path(name)


def _is_partial(template: Path, directory: Path) -> bool:
    return template.parent == directory and template.suffix == PARTIAL_SUFFIX


def _attributes(template: Path, *, accounts: bool = True, as_original: bool = False) -> Attributes:
    path = template.with_name(template.name + CONTROL_SUFFIX)
    if not os.path.lexists(path) or path.is_dir():
        return Attributes()
    if not path.is_file():  # To go on would give a secret the default mode.
        raise TemplateError(f"{path} is neither a file nor a link to one: mend it or remove it")
    from collectagent.templates import control_file  # PyYAML takes a MiB.

    return control_file.read(path, accounts=accounts, as_original=as_original)


def _missing(engine: mustache.Engine, policy: str) -> tuple[str, ...]:
    warnings = tuple(engine.missing.values())
    if warnings and policy == "fail":
        more = len(warnings) - mustache.MOST_NAMED
        named = "; ".join(warnings[: mustache.MOST_NAMED]) + f"; and {more} more" * (more > 0)
        raise TemplateError(
            f"{named}: correct the name, or put an optional key in a section. "
            "A tree that relies on missing keys, as TripleO's do, needs `missing_keys: warn`"
        )
    return warnings


def _has_secret(values: Iterable[tuple[str, str]]) -> bool:
    """Say whether the log would mask any of these values, each of which comes with its name.

    A public key is none: sshd reads a user's as that user.
    """
    for name, value in values:
        text = _PUBLIC_KEY.sub("", value).strip()
        is_named = is_secret(tuple(name.split(".")), ()) and text not in ("", "true", "false")
        if is_named or mask(text) != text:
            return True
    return False


def _run(template: Path, document: Document, control: Control | None, timeout: float) -> bytes:
    stdin = json.dumps(document).encode()
    command = process.Command([os.path.abspath(template)], stdin=stdin, timeout=timeout, shell=None)
    stdout, stderr = Output(keep=MAX_BYTES), Output(keep=1024)

    def require_room() -> None:
        if stdout.cut:
            raise TemplateError(f"the output of {template} {TOO_BIG}")

    result = process.run(command, stdout, stderr, control, tick=require_room)
    if result.problem:
        said = f": {stderr.masked.strip()}" if stderr.text.strip() else ""
        if result.status == 126 and not said:
            said = " (a program needs a #! line, and a Mustache template must not be executable)"
        raise TemplateError(f"{template} {result.problem}{said}")
    require_room()
    return stdout.tail


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TemplateError(f"cannot read the templates: {explain(error)}") from None
