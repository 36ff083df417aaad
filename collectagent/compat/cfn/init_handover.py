"""cfn-init on a server whose agent applies the same Init key, and so guards its changes.

Left to itself, cfn-init would apply the stack's newest version, with no slot and whatever the
agent's verdict on it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from collectagent.cfn_init import INIT_KEY
from collectagent.compat.cfn import options
from collectagent.config.loader import Loader
from collectagent.config.settings import Settings
from collectagent.errors import AgentError, Exit
from collectagent.metadata.document import MAX_BYTES, Document, parse
from collectagent.state import workspace
from collectagent.system import installation, process
from collectagent.system.control import Control
from collectagent.system.log import log
from collectagent.system.output import Output

_LONGEST_WAIT = "12h"  # That of any stack. The action's own timeout usually comes first.


def agent_for(stack: str | None, resource: str | None) -> Settings | None:
    """The agent's settings, if this is an action or a step and that Init key is the agent's."""
    if not workspace.Workspace.enclosing():
        return None  # User data, or a person.
    settings = Loader().load({})
    resources = {*(path[0] for path in settings.cfn.path), settings.heat.resource_name} - {""}
    own_stack = _name_of(settings.cfn.stack_name)
    is_another_resource = resource and resources and resource not in resources
    is_another_stack = stack and own_stack and _name_of(stack) != own_stack
    is_own = settings.cfn_init.enabled and not (is_another_resource or is_another_stack)
    return settings if is_own else None


def version_under_way() -> Document | None:
    """What the step that called cfn-init was given. In a rollback, the stack has another."""
    space = workspace.Workspace.enclosing()
    metadata = parse(space.read("metadata.json", MAX_BYTES) or b"{}") if space else {}
    return metadata if INIT_KEY in metadata else None


def converge(settings: Settings, config_sets: Sequence[str]) -> None:
    """Wait until the stack's version has passed here, so that the action can vouch for it."""
    own_sets = settings.cfn_init.update_config_sets or settings.cfn_init.config_sets
    if tuple(config_sets) != own_sets:
        log.warning(
            "this action names the config sets %s, but collectagent applies %s: "
            "if the action is right, set cfn_init.update_config_sets",
            *map(",".join, (config_sets, own_sets)),
        )
    log.info("collectagent applies this Init key: waiting for its outcome")
    argv = [str(installation.own_command() or "collectagent"), "--once", "--timeout", _LONGEST_WAIT]
    told = [name for name in os.environ if name.startswith(("CFN_OLD_", "CFN_NEW_"))]
    command = process.Command(argv, unset=[*told, options.IN_ACTION, workspace.VARIABLE])
    said = Output("collectagent")
    with (control := Control()).listening():
        result = process.run(command, said, said, control)
    if result.status not in (Exit.OK, Exit.UNDELIVERED):
        last_words = said.masked.strip().rpartition("\n")[2] or result.problem
        raise AgentError(f"collectagent has not applied this version: {last_words}")


def _name_of(stack: str) -> str:
    """A stack goes by its name, by NAME/ID, or by an ARN that ends so."""
    return re.sub(r"^arn:.*?:stacks?/", "", stack).partition("/")[0]
