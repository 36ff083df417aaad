"""Metadata in place of the stack's: a YAML or JSON file of it, and an agent that is given it."""

from __future__ import annotations

import contextlib
import json
import re
from pathlib import Path
from typing import Any

import yaml

from collectagent.agent.setup import Setup
from collectagent.cloud.client import Cloud
from collectagent.config.loader import Loader
from collectagent.config.settings import Settings
from collectagent.config.yaml_text import mistake_in, repeats_too_much
from collectagent.errors import ConfigError, DocumentError, Unavailable
from collectagent.metadata import document
from collectagent.metadata.document import MAX_DEPTH, TOO_DEEP, Document
from collectagent.sources.source import Answer, Memo, Source
from collectagent.system.files import explain, read_bounded

_UNQUOTED = "unquoted"
_TEXT_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")}
_WORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("null", "Null", "NULL", "~", "")),
}
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_MAX_VALUES = 2_000_000  # A few lines of aliases can stand for billions.


def read_metadata(path: Path) -> document.Document:
    try:
        return _parse(path, read_bounded(path))
    except OSError as error:
        raise ConfigError(f"cannot read {explain(error)}") from None


def _parse(path: Path, data: bytes) -> document.Document:
    try:
        found = _json_or_yaml(path, data)
    except DocumentError as error:
        raise ConfigError(f"{path} {error}") from None
    if not isinstance(found, dict):
        raise ConfigError(f"{path} must hold lines of the form `name: value`, or {{}} for none")
    return found


def _json_or_yaml(path: Path, data: bytes) -> object:
    try:
        # JSON first, since YAML misreads some of it: tabs, surrogate pairs, exponents.
        return document.parse(data)
    except DocumentError:
        if path.suffix.lower() == ".json" or len(data) > document.MAX_BYTES:
            raise
    return _from_yaml(data)


class _Composer(yaml.SafeLoader):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and implicit[0]:
            return _UNQUOTED
        loader: Any = super()  # Only some releases of the stubs have its types.
        return loader.resolve(kind, value, implicit)


def _from_yaml(data: bytes) -> Any:
    """Read YAML as JSON data, without its guesses about `no`, `0123`, `1:30` or dates."""
    try:
        root = yaml.compose(data, _Composer)
    except yaml.MarkedYAMLError as error:
        line, problem = mistake_in(error)
        raise DocumentError(f"is not valid YAML at line {line}: {problem}") from None
    except yaml.YAMLError:
        raise DocumentError("is not text: save it as UTF-8") from None
    except RecursionError:
        raise DocumentError(TOO_DEEP) from None
    if root and repeats_too_much(root, _MAX_VALUES):
        raise DocumentError(f"has more than the limit of {_MAX_VALUES:,} values")
    return _converted(root, 0) if root else None


def _converted(node: yaml.Node, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise DocumentError(TOO_DEEP)
    if node.tag == _UNQUOTED:
        return _unquoted(node)
    if node.tag not in _TEXT_TAGS:
        raise _fault(node, "a tag", "quote a value that starts with !")
    if isinstance(node, yaml.MappingNode):
        return _mapping(node, depth + 1)
    if isinstance(node, yaml.SequenceNode):
        return [_converted(item, depth + 1) for item in node.value]
    return node.value


def _mapping(node: yaml.MappingNode, depth: int) -> dict[str, Any]:
    inherited: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _fault(key, "a key that is not text", "quote it")
        if key.value in own:
            raise _fault(key, f"the key {key.value!r} again", "keep one")
        converted = _converted(value, depth)
        if (key.tag, key.value) != (_UNQUOTED, "<<"):
            own[key.value] = converted
            continue
        for parent in converted if isinstance(converted, list) else [converted]:
            if not isinstance(parent, dict):
                raise _fault(key, "a << without a map", "give it a map or a list of maps")
            inherited = {**parent, **inherited}
    return {**inherited, **own}


def _unquoted(node: yaml.Node) -> Any:
    text = node.value
    if not text and node.end_mark.index > node.start_mark.index:
        raise _fault(node, "an anchor on nothing", "quote a value that starts with &")
    if _NUMBER.fullmatch(text):
        with contextlib.suppress(ValueError):
            # A number only if it reads back as typed: version 1.10 is not 1.1.
            if json.dumps(number := json.loads(text)) == text:
                return number
    return _WORDS.get(text, text)


def _fault(node: yaml.Node, what: str, remedy: str) -> DocumentError:
    return DocumentError(f"has {what} at line {node.start_mark.line + 1}: {remedy}")


class Given(Source):
    name = "cfn"
    remote = True

    def __init__(self, metadata: Document) -> None:
        self._metadata = metadata
        self.is_silent = False

    def fetch(self, memo: Memo) -> Answer:
        if self.is_silent:
            raise Unavailable("the stack does not answer")
        return Answer(self._metadata)


class GivenSetup(Setup):
    def __init__(self, loader: Loader, metadata: Document) -> None:
        super().__init__(loader)
        self.stack = Given(metadata)

    def sources(self, settings: Settings, cloud: Cloud) -> list[Source]:
        """It has the place of the remote ones, or else of the boot data. The others still merge."""
        found = super().sources(settings, cloud)
        is_boot_data_kept = settings.heat_local.merge
        gone = [s for s in found if s.remote or (s.name == "heat_local" and not is_boot_data_kept)]
        place = found.index(gone[0]) if gone else int(is_boot_data_kept)
        return [s for s in (*found[:place], self.stack, *found[place:]) if s not in gone]
