"""The one way in which templates fail."""

from collectagent.errors import AgentError, Exit


class TemplateError(AgentError):
    """A template, its control file or its target cannot be used. The text names which."""

    exit_code = Exit.HOOK_FAILED
