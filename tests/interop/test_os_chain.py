"""heat-agents' own scripts on real Heat, under our three tools and across a swap of packages."""

import contextlib
import json
import shutil
import sys

import pytest

from tests.compat.os_tools.old_server import CACHE, CONF
from tests.interop import peers
from tests.interop.cloud import DEVCLOUD, eventually

PHASES = "/usr/libexec/os-refresh-config"
TEMPLATES = "/usr/libexec/os-apply-config/templates"
# heat-config leaves the group os-apply-config to a script such as this.
SIGNAL_SETTINGS = """#!/usr/bin/env python3
import json, pathlib, subprocess
query = ["os-apply-config", "--key", "deployments", "--type", "raw", "--key-default", "[]"]
for entry in json.loads(subprocess.check_output(query)):
    marker = pathlib.Path("/var/work", entry["id"])
    if entry["group"] == "os-apply-config" and not marker.exists():
        marker.write_text(json.dumps(entry))
        subprocess.run(["heat-config-notify", marker], input=b"{}", check=True)
"""
# Each wrapper records a call, and then becomes heat-agents' own program.
RECORDING = '#!/bin/sh\necho {name} >> /var/work/events\nexec {program} "$@"\n'


class Image(peers.Guest):
    """A stock image that has booted with a server's metadata."""

    def __init__(self, root, tools, boot_data):
        super().__init__(root, tools)
        source = peers.heat_agents()
        shutil.copytree(source / "heat-config/os-apply-config", self.path(TEMPLATES))
        shutil.copytree(source / "heat-config/os-refresh-config", self.path(PHASES))
        for name, place, program in (
            (
                "script",
                "/var/lib/heat-config/hooks/script",
                "heat-config-script/install.d/hook-script.py",
            ),
            ("signal", "/bin/heat-config-notify", "heat-config/bin/heat-config-notify"),
        ):
            self.write(place, RECORDING.format(name=name, program=source / program), 0o755)
        self.write("/bin/python3", f'#!/bin/sh\nexec {peers.installed()}/python "$@"\n', 0o755)
        self.write(
            f"{PHASES}/pre-configure.d/1", RECORDING.format(name="refresh", program="true"), 0o755
        )
        self.write(f"{PHASES}/post-configure.d/99-signal", SIGNAL_SETTINGS, 0o755)
        self.write(f"{TEMPLATES}/etc/greeter.conf", "{{greeter}}\n")
        self.write("/var/lib/heat-cfntools/cfn-init-data", json.dumps(boot_data), 0o600)
        # The stock stub, but for the collectors: the default ones include the metadata address.
        self.write(CONF, "[DEFAULT]\ncommand = os-refresh-config\ncollectors = heat_local\n", 0o600)
        self.write(f"{CONF}.d/pace.conf", "[DEFAULT]\npolling_interval = 1.5\n")
        assert "ec2" not in boot_data["os-collect-config"]["collectors"]

    @contextlib.contextmanager
    def serving(self):
        agent = self.start("os-collect-config")
        try:
            yield
        except BaseException:
            print(self.path("/printed").read_text(errors="replace")[-20_000:], file=sys.stderr)
            raise
        finally:
            agent.terminate()
            agent.wait(60)

    def settle(self, stack):
        """Until the command has succeeded on Heat's present metadata."""

        def caught_up():
            with contextlib.suppress(OSError, ValueError):  # The real one writes them in place.
                names = json.loads(self.path(f"{CACHE}/os_config_files.json").read_text())
                latest, applied = (
                    [json.loads(self.path(name + ending).read_text()) for name in names]
                    for ending in ("", ".last")
                )
                return latest == applied and applied[0] == stack.metadata("server")

        eventually(caught_up, "the command to catch up")

    def count(self, event):
        return self.path("/var/work/events").read_text().split().count(event)

    @property
    def greeting(self):
        return json.loads(self.path("/etc/greeter.conf").read_text())["message"]


@pytest.fixture
def template(tmp_path_factory):
    """heat-agents' script hook crashes on an input of type Number, whichever tools start it."""
    text = (DEVCLOUD / "templates/deployments.yaml").read_text()
    path = tmp_path_factory.mktemp("template") / "deployments.yaml"
    path.write_text(text.replace("type: Number, default: 0", "type: String, default: '0'"))
    return path


def finish(image, stack, message):
    """The stack completes on this message, and then the server goes quiet."""

    def completed():
        shown = stack.wait(240)
        assert shown["status"].endswith("_COMPLETE"), shown["reason"]
        return shown["outputs"]["result"] == f"{message}-first-second"

    eventually(completed, f"the stack to complete with {message}")
    image.settle(stack)
    assert image.greeting == message


@pytest.mark.parametrize(
    "transport", ["POLL_SERVER_CFN", "POLL_SERVER_HEAT", "POLL_TEMP_URL", "ZAQAR_MESSAGE"]
)
def test_heat_config_completes_a_stack_under_our_tools(cloud, template, tmp_path, transport):
    stack = cloud.create(template, config_transport=transport)
    boot_data = {**stack.boot_metadata("server"), "deployments": []}
    image = Image(tmp_path, "ours", boot_data)
    with image.serving():
        finish(image, stack, "hello")
        status = image.run("collectagent", "status", "--wait", "--timeout", "60")
    assert status.returncode == 0, status.stdout
    assert (image.count("script"), image.count("signal")) == (2, 3)
    assert b"greeter" in image.run("collectagent", "history").stdout


def test_swapping_the_packages_between_updates_repeats_and_misses_nothing(
    cloud, template, tmp_path
):
    stack = cloud.create(template, message="one")
    image = Image(tmp_path, "real", {**stack.boot_metadata("server"), "deployments": []})
    with image.serving():
        finish(image, stack, "one")

    for updates, (tools, message) in enumerate([("ours", "two"), ("real", "three")], 2):
        image.use(tools)
        before = image.files("/etc"), image.path("/var/work/events").read_text()
        assert image.run("os-collect-config", "--one-time").returncode == 0
        assert (image.files("/etc"), image.path("/var/work/events").read_text()) == before
        with image.serving():
            stack.update(message=message)
            finish(image, stack, message)
        assert (image.count("script"), image.count("signal")) == (2 * updates, 3 * updates)

    # An update that arrives while no agent runs, on a server where ours has stale state.
    image.use("ours")
    stack.update(message="four")
    eventually(lambda: "four" in json.dumps(stack.metadata("server")), "the new metadata")
    with image.serving():
        finish(image, stack, "four")
    assert (image.count("script"), image.count("signal")) == (8, 12)
