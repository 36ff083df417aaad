"""The one renderer: a tree of templates, with os-apply-config's meaning."""
