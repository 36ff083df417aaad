"""Every decision that the agent makes. Nothing here touches a disk, a clock or a socket."""
