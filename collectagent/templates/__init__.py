"""The one renderer: a tree of templates, with os-apply-config's meaning."""

from collectagent.templates.error import TemplateError, UnknownAccount
from collectagent.templates.rendered import Rendered
from collectagent.templates.target import mark_on_disk
from collectagent.templates.tree import (
    fingerprint,
    missing_keys_in,
    remarks_on,
    render,
    require_trusted_tree,
    validate,
)
from collectagent.templates.vetting import vet

__all__ = [
    "Rendered",
    "TemplateError",
    "UnknownAccount",
    "fingerprint",
    "mark_on_disk",
    "missing_keys_in",
    "remarks_on",
    "render",
    "require_trusted_tree",
    "validate",
    "vet",
]
