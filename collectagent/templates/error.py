"""The one way in which templates fail."""

from collectagent.errors import AgentError, Exit


class TemplateError(AgentError):
    """A template, its control file or its target cannot be used. The text names which."""

    exit_code = Exit.HOOK_FAILED


class UnknownAccount(TemplateError):
    """A control file names a user or a group that a preparing hook may be yet to make."""
