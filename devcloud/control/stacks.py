"""Stacks, through Heat's API."""

import time
from typing import Any

from control import machines
from control.api import login, request, wait_for
from control.errors import Error
from control.layout import URLS
from control.processes import running_pid

_BUILT = ("CREATE_COMPLETE", "UPDATE_COMPLETE")


class Stacks:
    """The demo user's stacks."""

    def __init__(self) -> None:
        if not running_pid("heat"):
            raise Error("not running; try `devcloud up`")
        self.token, project = login("demo")
        self.endpoint = f"{URLS['heat']}/v1/{project}"

    def call(self, method: str, path: str, body: Any = None) -> Any:
        return request(method, f"{self.endpoint}/stacks{path}", body, self.token)[0]

    def get(self, path: str) -> Any:
        return self.call("GET", f"{path}?resolve_outputs=false")["stack"]

    def locate(self, name: str) -> str:
        stack = self.get(f"/{name}")
        return f"/{stack['stack_name']}/{stack['id']}"

    def show(self, path: str) -> dict[str, Any]:
        stack = self.call("GET", path)["stack"]
        resources = self.call("GET", f"{path}/resources")["resources"]
        return {
            "name": stack["stack_name"],
            "id": stack["id"],
            "status": stack["stack_status"],
            "reason": stack["stack_status_reason"],
            "outputs": {o["output_key"]: o["output_value"] for o in stack.get("outputs", [])},
            "resources": {r["resource_name"]: r["resource_status"] for r in resources},
            "machines": machines.running(stack["stack_name"]),
        }

    def boot(self, path: str) -> None:
        """Give a machine to each server that Heat has built, and that has none."""
        stack = path.split("/")[1]
        found = self.call("GET", f"{path}/resources?nested_depth=2&type={machines.SERVER}")
        for server in found["resources"]:
            if server["resource_status"] in _BUILT:
                link = next(link["href"] for link in server["links"] if link["rel"] == "nested")
                stand_in = link.partition("/stacks")[2]
                given = self.get(stand_in)["parameters"]
                if given["name"] not in machines.running(stack):
                    metadata = self.call("GET", f"{stand_in}/resources/server/metadata")["metadata"]
                    machines.boot(stack, given["name"], metadata, given["user_data"])
        machines.check(stack)

    def settle(self, path: str, action: str, timeout: float, *, has_servers: bool) -> bool:
        """Wait for the action to end, and say whether it succeeded."""

        def outcome() -> str | None:
            if has_servers:
                self.boot(path)
                time.sleep(2)  # Listing nested resources is hard work for Heat.
            state: str = self.get(path)["stack_status"]
            return state if state in (f"{action}_COMPLETE", f"{action}_FAILED") else None

        return wait_for(f"{action} of {path} to end", outcome, timeout).endswith("_COMPLETE")

    def boot_metadata(self, path: str, resource: str, timeout: float) -> Any:
        def built() -> bool:
            stack = self.get(path)
            found = self.call("GET", f"{path}/resources/{resource}")["resource"]
            if found["resource_status"] in _BUILT:
                return True
            if stack["stack_status"].endswith("_FAILED"):
                raise Error(f"{resource} was not built: {stack['stack_status_reason']}")
            return False

        wait_for(f"{resource} to be built", built, timeout)
        return self.call("GET", f"{path}/resources/{resource}/metadata")["metadata"]
