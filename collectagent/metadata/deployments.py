"""Heat's `deployments` list, as data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from collectagent.metadata.document import BLOCK, Document, merge

UNGROUPED = "Heat::Ungrouped"
METADATA_GROUPS = ("os-apply-config", UNGROUPED)
_ORIGIN = ("stack_id", "resource_name", "action")


class Deployment(NamedTuple):
    id: str
    name: str
    group: str
    config: Any
    entry: Document  # As Heat lists it.

    @property
    def inputs(self) -> dict[str, Any]:
        return {item["name"]: item.get("value") for item in named(self.entry.get("inputs"))}

    @property
    def outputs(self) -> list[str]:
        return [item["name"] for item in named(self.entry.get("outputs"))]

    @property
    def is_metadata(self) -> bool:
        """Whether its config is merged into the metadata, so that nothing is run for it."""
        return self.group in METADATA_GROUPS


def listed_in(document: Document) -> list[Deployment]:
    """List the deployments in Heat's order, less the components with nothing to do."""
    found: dict[str, Deployment] = {}
    for entry in _maps(document.get("deployments")):
        if entry.get("id") in (None, ""):
            continue
        identifier = str(entry["id"])
        name, group = str(entry.get("name") or identifier), str(entry.get("group") or UNGROUPED)
        deployment = Deployment(identifier, name, group, entry.get("config"), entry)
        if chosen := _for_action(deployment) if group == "component" else deployment:
            found.setdefault(identifier, chosen)
    return list(found.values())


def replaced(deployments: Sequence[Deployment]) -> set[str]:
    """Find the ids that Heat has given up. It lists each until its replacement is complete."""
    made = {}
    created: dict[str, str] = {}  # When each resource was last made anew.
    for each in deployments:
        inputs, at = each.inputs, str(each.entry.get("creation_time") or "")
        stack, name, action = (inputs.get(f"deploy_{word}") for word in _ORIGIN)
        if stack and name and at and action != "DELETE":
            made[each.id] = (resource := f"{stack}/{name}"), at
            if action == "CREATE":
                created[resource] = max(at, created.get(resource, ""))
    return {key for key, (resource, at) in made.items() if at < created.get(resource, "")}


def with_configs(document: Document) -> Document:
    """The document, with the configs of its metadata deployments merged over it."""
    listed = [each for each in listed_in(document) if each.is_metadata]
    given_up = replaced(listed)
    configs = [each.config for each in listed if each.id not in given_up]
    return merge([document, *(config for config in configs if isinstance(config, dict))])


def awaits_config(document: Document) -> bool:
    """Whether it has no data yet. Heat makes a server before the deployments that configure it."""
    is_bare = document.keys() - {BLOCK} == {"deployments"}
    return is_bare and not any(each.is_metadata for each in listed_in(document))


def named(items: Any) -> Iterator[Document]:
    return (item for item in _maps(items) if isinstance(item.get("name"), str))


def _for_action(component: Deployment) -> Deployment | None:
    action = component.inputs.get("deploy_action")
    configs = component.config.get("configs") if isinstance(component.config, dict) else None
    for item in _maps(configs):
        if isinstance(item.get("actions"), list) and action in item["actions"]:
            return component._replace(group=str(item.get("tool")), config=item.get("config"))
    return None


def _maps(items: Any) -> list[Document]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
