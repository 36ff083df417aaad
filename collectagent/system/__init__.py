"""The machine: files, processes, identity, the log and the service manager."""
