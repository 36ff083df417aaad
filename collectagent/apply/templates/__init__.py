"""The one renderer: a tree of templates, with os-apply-config's meaning."""

from collectagent.apply.templates.error import TemplateError
from collectagent.apply.templates.rendered import Rendered
from collectagent.apply.templates.tree import fingerprint, render, require_trusted_tree, validate

__all__ = ["Rendered", "TemplateError", "fingerprint", "render", "require_trusted_tree", "validate"]
