"""Whole templates on real Heat, and cfn-hup's usual units, under a real systemd."""

import contextlib
import json
import re

import pytest

from tests.harness import eventually
from tests.interop.systemd import Manager


@contextlib.contextmanager
def booted(server):
    """With nothing installed but collectagent."""
    server.write("/usr/bin/systemctl", '#!/bin/sh\nexec /usr/bin/systemctl --user "$@"\n', 0o755)
    server.run("install-service", "--link", "cfn")
    server.path("/run/systemd/system").mkdir(parents=True)
    with contextlib.closing(Manager(server)) as manager:
        yield manager


def text(server, name):
    return server.path(name).read_text() if server.path(name).exists() else ""


def await_served(server, *greetings):
    """The application adds one at each of its starts."""
    eventually(lambda: text(server, "/etc/app/served").split() == [*greetings], str(greetings))


def test_template_in_the_usual_aws_shape_creates_and_updates(cloud, new_guest):
    guest = new_guest()
    stack = cloud.create("cfn-tools.yaml", Root=str(guest.root), Interval="1s")
    with booted(guest) as systemd:
        for resource in ("Config", "Handle", "Key"):
            stack.boot_metadata(resource)
        script = stack.show()["outputs"]["UserData"]
        assert re.search(r"--secret-key '\S+'\n", script), "only some secrets survive unquoted"
        systemd.inside("bash", guest.write("/user-data", script))
        stack.outputs("CREATE_COMPLETE")
        await_served(guest, "hello")
        systemd.inside(guest.path("/opt/aws/bin/cfn-hup"), "status", "--wait")
        first = systemd.show("MainPID", "cfn-hup")

        stack.update(Greeting="hej", Interval="0.9s")  # So the action restarts cfn-hup.
        stack.outputs("UPDATE_COMPLETE")
        await_served(guest, "hello", "hej")
        eventually(lambda: systemd.show("MainPID", "cfn-hup") not in (first, "0"), "a new daemon")

        stack.update(Greeting="salut")
        stack.outputs("UPDATE_COMPLETE")
        await_served(guest, "hello", "hej", "salut")
        eventually(lambda: text(guest, "/var/log/cfn-hup.log").count("succeeded") == 2)
        assert text(guest, "/var/log/cfn-hup.log").count("running hook") == 2


def test_its_native_form_creates_and_updates(cloud, new_guest):
    guest = new_guest()
    stack = cloud.create("cfn-native.yaml", Root=str(guest.root))
    guest.write("/var/lib/heat-cfntools/cfn-init-data", json.dumps(stack.boot_metadata("Config")))
    guest.pace(cfn_init={"enabled": True})
    with booted(guest) as systemd:
        systemd.systemctl("start", "collectagent")
        stack.outputs("CREATE_COMPLETE")
        await_served(guest, "hello")
        stack.update(Greeting="hej")
        stack.outputs("UPDATE_COMPLETE")
        assert text(guest, "/etc/app/greeting") == "hej"
        await_served(guest, "hello", "hej")


class TestUnits:
    @pytest.fixture
    def systemd(self, bare_server, sandbox):
        sandbox.metadata = {"a": 1}
        ((key, secret),) = sandbox.keys.items()
        keys = bare_server.write("/keys", f"AWSAccessKeyId={key}\nAWSSecretKey={secret}\n", 0o600)
        main = f"[main]\nstack=sandbox\nurl={sandbox.url}\ncredential-file={keys}\n"
        hook = "[a]\ntriggers=post.add\npath=Resources.Config.Metadata\naction=true\n"
        bare_server.write("/etc/cfn/cfn-hup.conf", main)
        bare_server.write("/etc/cfn/hooks.conf", hook)
        with booted(bare_server) as manager:
            yield manager

    @pytest.mark.parametrize("kind", ["simple", "forking"])
    def test_daemon_is_the_main_process_of_a_templates_own_unit(self, systemd, bare_server, kind):
        root = bare_server.root
        lines = [f"Type={kind}", f"ExecStart={root}/opt/aws/bin/cfn-hup", "TimeoutStartSec=40"]
        lines += [f"PIDFile={root}/var/run/cfn-hup.pid"] * (kind == "forking")
        systemd.write("cfn-hup.service", "\n".join(["[Service]", *lines]))
        systemd.systemctl("daemon-reload")
        systemd.systemctl("start", "cfn-hup")
        eventually(lambda: "hook a succeeded" in text(bare_server, "/var/log/cfn-hup.log"))
        assert systemd.show("MainPID", "cfn-hup") == text(bare_server, "/var/run/cfn-hup.pid")[:-1]

    def test_service_stands_by_for_a_daemon_that_was_started_by_hand(self, systemd, bare_server):
        systemd.inside(bare_server.path("/opt/aws/bin/cfn-hup"))
        by_hand = text(bare_server, "/var/run/cfn-hup.pid").strip()
        systemd.systemctl("start", "cfn-hup")
        eventually(lambda: "settings reloaded" in text(bare_server, "/var/log/cfn-hup.log"))
        systemd.kill("-TERM", by_hand)
        service = systemd.show("MainPID", "cfn-hup")
        eventually(lambda: text(bare_server, "/var/run/cfn-hup.pid").strip() == service != by_hand)
