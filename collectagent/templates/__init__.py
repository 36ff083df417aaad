"""The one renderer: a tree of templates, with os-apply-config's meaning."""

from collectagent.templates.error import TemplateError
from collectagent.templates.rendered import Rendered
from collectagent.templates.tree import fingerprint, render, require_trusted_tree, validate

__all__ = ["Rendered", "TemplateError", "fingerprint", "render", "require_trusted_tree", "validate"]
