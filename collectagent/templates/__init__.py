"""The one renderer: a tree of templates, with os-apply-config's meaning."""

from collectagent.errors import TemplateError
from collectagent.templates.changeset import commit, judge, restore
from collectagent.templates.rendered import Attributes, Rendered
from collectagent.templates.target import content_mark_on_disk, mark_on_disk
from collectagent.templates.tree import (
    fingerprint,
    missing_keys_in,
    remarks_on,
    render,
    require_trusted_tree,
    validate,
)

__all__ = [
    "Attributes",
    "Rendered",
    "TemplateError",
    "commit",
    "content_mark_on_disk",
    "fingerprint",
    "judge",
    "mark_on_disk",
    "missing_keys_in",
    "remarks_on",
    "render",
    "require_trusted_tree",
    "restore",
    "validate",
]
