"""`--once --dry-run`: the plan, in words."""

from __future__ import annotations

from collections.abc import Iterator

from collectagent.agent.composing import name_some
from collectagent.agent.cycle import Agent, Preview
from collectagent.apply.hooks import Step
from collectagent.cli.display import say

_DEPLOYMENT_ACTIONS = {
    "run": "would run deployment {}",
    "rerun": "would run deployment {} again, because it was cut short",
    "fail": "would report deployment {} as failed, because it was cut short",
    "wait": "would leave deployment {}, which was cut short, to send its own signal",
    "signal": "would signal deployment {} once the hooks have applied it",
    "inherit": "would pass over deployment {}, which heat-config has run",
}


def dry_run(agent: Agent) -> int:
    outcome = agent.cycle()
    if not agent.preview:
        say("nothing would run: a source has never answered")
        return outcome.exit
    for line in list(_lines(agent.preview)) or ["nothing to do"]:
        say(line)
    return outcome.exit


def _lines(preview: Preview) -> Iterator[str]:
    plan = preview.plan
    blocked = plan.template_error is not None
    if plan.template_error:
        yield f"the templates would fail: {plan.template_error}"
    for file in plan.rendered:
        if why := file.difference():
            yield f"would render {file.target} ({why})"
    for step in (step for step in plan.hooks if step.due):
        if step.hook.fault:
            yield f"hook {step.hook.name} cannot run: {step.hook.fault}"
        else:
            verb = "would hold back" if blocked else "would run"
            yield f"{verb} hook {step.hook.name} ({_why(step)})"
        blocked = blocked or bool(step.hook.fault)
    for deployment, action in preview.deployments:
        yield _DEPLOYMENT_ACTIONS[action].format(deployment.name)
    for signal in preview.signals:
        condition = ", if the hooks succeed" * (signal.success and any(s.due for s in plan.hooks))
        yield f"would signal {signal.outcome} to {signal.label} as {signal.id}{condition}"


def _why(step: Step) -> str:
    paths = [*(change.path for change in step.changes), *step.changed_files]
    return f"{step.reason}: {name_some(paths)}" if paths and step.reason != "first" else step.reason
