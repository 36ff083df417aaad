"""os-collect-config, os-refresh-config and os-apply-config. docs/os-tools.md lists what differs."""
