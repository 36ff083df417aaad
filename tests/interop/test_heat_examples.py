"""The Heat templates in etc/examples. There is no Nova, so a guest stands in for each server."""

import json
import os
import re
import shlex

import pytest
import yaml

from tests.harness import eventually
from tests.interop import artefacts
from tests.interop.cloud import DEVCLOUD

PROJECT = DEVCLOUD.parent
CLUSTER, ONCE = (PROJECT / f"etc/examples/heat-{name}.yaml" for name in ("cluster", "once"))
SERVICE_UNAVAILABLE = 99001
# Heat builds the group's members and their metadata, but boots nothing.
WITHOUT_NOVA = {
    "environment": {
        "resource_registry": dict.fromkeys(
            ("OS::Nova::Server", "AWS::EC2::Instance"), "OS::Heat::None"
        )
    }
}


@pytest.mark.parametrize("template", [CLUSTER, ONCE], ids=lambda path: path.name)
def test_heat_validates_the_template_with_its_real_resource_types(cloud, template):
    def validate(text):
        return cloud.call(
            "POST", "", {"template": text}, f"validate?ignore_errors={SERVICE_UNAVAILABLE}"
        )

    text = template.read_text()
    assert "flavor" in map(str.lower, validate(text)["Parameters"])
    with pytest.raises(OSError, match="Unknown Property"):
        validate(text.replace("imeout: ", "imeuot: "))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    with artefacts.served(artefacts.built(tmp_path_factory, "pyz")) as files:
        yield files


def run_user_data(guest, script, expect=0):
    """As cloud-init would, but below the guest's root, and with no systemd."""
    tools = guest.write("/tools/systemctl", "#!/bin/sh\n", 0o755).parent
    guest.path("/run").mkdir(exist_ok=True)
    env = {**guest.env, "PATH": f"{tools}:{os.defpath}"}
    guest.run("-c", moved(script, guest), command="sh", env=env, expect=expect)


def moved(text, guest):
    return re.sub(r"(?<= )/(etc|run)/", rf"{guest.root}/\1/", text)


def test_cluster_completes_when_every_host_has_its_password_and_then_follows_it(
    cloud, new_guest, files
):
    url, digest = files.address("pyz"), files.sha256("pyz")
    parameters = {"Image": "debian", "Flavor": "small", "AgentUrl": url, "AgentSha256": digest}
    stack = cloud.create(CLUSTER, WITHOUT_NOVA, HostCount=2, DatabasePassword="first", **parameters)
    boot_data = stack.boot_metadata("Host")
    user_data = yaml.safe_load(CLUSTER.read_text())["Resources"]["Host"]["Properties"]["UserData"]
    script = user_data["Fn::Replace"][1].replace("@url@", url)

    guests = [new_guest(boot_data) for _ in range(2)]
    run_user_data(guests[0], script.replace("@sum@", "0" * 64), expect=1)
    assert not guests[0].path("/usr/local").exists()
    for guest in guests:
        run_user_data(guest, script.replace("@sum@", digest))
        guest.pace()
        guest.start(command=guest.path("/usr/local/bin/collectagent"))

    def passwords():
        return {guest.path("/etc/database-password").read_text().strip() for guest in guests}

    assert sorted(json.loads(stack.outputs("CREATE_COMPLETE")["Signals"])) == ["host-1", "host-2"]
    assert passwords() == {"first"}
    stack.update(DatabasePassword="second")
    eventually(lambda: passwords() == {"second"}, "the new password")


def test_user_data_installs_the_agent_and_completes_the_stack(cloud, new_guest, files):
    parameters = {"image": "debian", "flavor": "small", "network": "private", "greeting": 'Hi "é"'}
    parameters |= {"agent_url": files.address("pyz"), "agent_sha256": files.sha256("pyz")}
    stack = cloud.create(ONCE, WITHOUT_NOVA, **parameters)
    stack.boot_metadata("boot")
    user_data = yaml.safe_load(stack.resource("boot")["attributes"]["config"])

    guest = new_guest()
    for file in user_data["write_files"]:
        guest.write(file["path"], moved(file["content"], guest), int(file["permissions"], 8))
    script = "\n".join(map(shlex.join, user_data["runcmd"]))
    run_user_data(guest, script.replace(files.sha256("pyz"), "0" * 64), expect=1)
    assert not guest.path("/etc/motd").exists()
    run_user_data(guest, script)

    assert json.loads(stack.outputs("CREATE_COMPLETE")["report"]) == {"host-1": "motd written"}
    assert guest.path("/etc/motd").read_text().strip() == parameters["greeting"]
