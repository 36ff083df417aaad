"""Stacks, through Heat's API."""

from typing import Any

from control.api import login, request, wait_for
from control.errors import Error
from control.layout import URLS
from control.processes import running_pid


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
        }

    def settle(self, path: str, action: str, timeout: float) -> bool:
        """Wait for the action to end, and say whether it succeeded."""

        def outcome() -> str | None:
            state: str = self.get(path)["stack_status"]
            return state if state in (f"{action}_COMPLETE", f"{action}_FAILED") else None

        return wait_for(f"{action} of {path} to end", outcome, timeout).endswith("_COMPLETE")

    def boot_metadata(self, path: str, resource: str, timeout: float) -> Any:
        def built() -> bool:
            stack = self.get(path)
            found = self.call("GET", f"{path}/resources/{resource}")["resource"]
            if found["resource_status"] in ("CREATE_COMPLETE", "UPDATE_COMPLETE"):
                return True
            if stack["stack_status"].endswith("_FAILED"):
                raise Error(f"{resource} was not built: {stack['stack_status_reason']}")
            return False

        wait_for(f"{resource} to be built", built, timeout)
        return self.call("GET", f"{path}/resources/{resource}/metadata")["metadata"]
