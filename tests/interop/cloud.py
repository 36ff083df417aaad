"""Stacks on devcloud's real Heat, driven through its API."""

from __future__ import annotations

import contextlib
import functools
import json
import subprocess
import uuid
from pathlib import Path

import requests

from tests import harness

DEVCLOUD = Path(__file__).resolve().parents[2] / "devcloud"
PATIENCE = 180
# Heat's name for the transport that each source reads.
TRANSPORTS = {
    "cfn": "POLL_SERVER_CFN",
    "heat": "POLL_SERVER_HEAT",
    "request": "POLL_TEMP_URL",
    "zaqar": "ZAQAR_MESSAGE",
}


def devcloud(*arguments, check=True):
    # By its own #! line: Heat needs a newer Python than the oldest that these tests run on.
    command = [str(DEVCLOUD / "devcloud"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0 or not check, f"devcloud {arguments[0]} failed:\n{done.stderr}"
    return done


def eventually(probe, what, timeout=PATIENCE):
    """At a pace that spares Heat."""
    return harness.eventually(probe, what, timeout, pause=0.5)


@functools.cache
def _environment():
    return json.loads(devcloud("env", "--json").stdout)


class Cloud:
    def __init__(self):
        self.env = _environment()
        self.cfn_url = self.env["HEAT_CFN_URL"]
        self._stacks = []
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.headers["Accept"] = "application/json"
        self.log_in()

    def create(self, template, extra=None, /, **parameters):
        """Start a stack from a path or the name of one of devcloud's templates; do not wait.

        `extra` holds more of the request, such as `environment` and `files`.
        """
        template = DEVCLOUD / "templates" / template
        name = f"test-{template.stem}-{uuid.uuid4().hex[:8]}"
        body = {"stack_name": name, "template": template.read_text(), "parameters": parameters}
        body |= extra or {}
        stack = Stack(self, name, self.call("POST", "", body)["stack"]["id"], template)
        self._stacks.append(stack)
        return stack

    def call(self, method, path, body=None, collection="stacks"):
        url = f"{self.env['HEAT_URL']}/{collection}{path}"
        reply = self._session.request(method, url, json=body, timeout=PATIENCE)
        if not reply.ok:
            raise requests.HTTPError(f"{method} {url}: {reply.status_code} {reply.text}")
        return reply.json() if method in ("GET", "POST") else None

    def close(self):
        """Delete the stacks that still wait, which keep Heat busy. The others cost it nothing."""
        for stack in self._stacks:
            with contextlib.suppress(requests.HTTPError):  # The test deleted it itself.
                if stack.is_busy:
                    stack.delete(wait=False)
        self._session.close()

    def log_in(self):
        """A token lasts an hour."""
        self._session.headers.pop("X-Auth-Token", None)
        env = self.env
        user = {
            "name": env["OS_USERNAME"],
            "password": env["OS_PASSWORD"],
            "domain": {"name": env["OS_USER_DOMAIN_NAME"]},
        }
        project = {
            "name": env["OS_PROJECT_NAME"],
            "domain": {"name": env["OS_PROJECT_DOMAIN_NAME"]},
        }
        identity = {"methods": ["password"], "password": {"user": user}}
        body = {"auth": {"identity": identity, "scope": {"project": project}}}
        reply = self._session.post(f"{env['OS_AUTH_URL']}/auth/tokens", json=body, timeout=PATIENCE)
        reply.raise_for_status()
        self._session.headers["X-Auth-Token"] = reply.headers["X-Subject-Token"]


class Stack:
    def __init__(self, cloud, name, stack_id, template):
        self.name = name
        self.id = stack_id
        self._cloud = cloud
        self._template = template
        self._path = f"/{name}/{stack_id}"

    @property
    def status(self):
        return self._summary()["stack_status"]

    @property
    def is_busy(self):
        """One resource may go on waiting after another has failed the stack."""
        status = self.status
        if status.endswith("_FAILED"):
            return any(each.endswith("_IN_PROGRESS") for each in self.show()["resources"].values())
        return status.endswith("_IN_PROGRESS")

    def update(self, template=None, extra=None, /, **parameters):
        """Start an update; other parameters keep their values. Old metadata lasts a little yet."""
        if template:
            self._template = DEVCLOUD / "templates" / template
        body = {"template": self._template.read_text(), "parameters": parameters}
        self._cloud.call("PATCH", self._path, body | (extra or {}))

    def show(self):
        stack = self._cloud.call("GET", self._path)["stack"]
        resources = self._cloud.call("GET", f"{self._path}/resources")["resources"]
        return {
            "name": self.name,
            "id": self.id,
            "status": stack["stack_status"],
            "reason": stack["stack_status_reason"],
            "outputs": {o["output_key"]: o["output_value"] for o in stack.get("outputs", [])},
            "resources": {r["resource_name"]: r["resource_status"] for r in resources},
        }

    def wait(self, timeout=PATIENCE):
        """What `show` gives once the current action has completed or failed."""
        eventually(lambda: not self.status.endswith("_IN_PROGRESS"), f"{self.name} to end", timeout)
        return self.show()

    def outputs(self, status):
        """Once the current action has ended, which must be with this status."""
        shown = self.wait()
        assert shown["status"] == status, shown
        return shown["outputs"]

    def resource(self, name):
        return self._cloud.call("GET", f"{self._path}/resources/{name}")["resource"]

    def metadata(self, resource):
        return self._cloud.call("GET", f"{self._path}/resources/{resource}/metadata")["metadata"]

    def boot_metadata(self, resource, timeout=PATIENCE):
        """The resource's metadata as soon as it is built: a guest's cfn-init-data."""

        def built():
            stack = self._summary()
            if self.resource(resource)["resource_status"] in ("CREATE_COMPLETE", "UPDATE_COMPLETE"):
                return True
            assert not stack["stack_status"].endswith("_FAILED"), stack["stack_status_reason"]
            return False

        eventually(built, f"{resource} to be built", timeout)
        return self.metadata(resource)

    def delete(self, wait=True):
        self._cloud.call("DELETE", self._path)
        if wait:
            eventually(lambda: self.status == "DELETE_COMPLETE", f"{self.name} to be deleted")

    def _summary(self):
        return self._cloud.call("GET", f"{self._path}?resolve_outputs=false")["stack"]
