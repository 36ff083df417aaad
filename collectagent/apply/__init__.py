"""The plan and its steps: templates, hooks and software deployments."""
