"""os-collect-config, os-refresh-config and os-apply-config. See docs/installing.md."""
