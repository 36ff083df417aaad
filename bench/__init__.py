"""What the agent costs a server and a cloud. docs/performance.md holds the figures."""
