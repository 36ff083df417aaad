"""The Heat templates in etc/examples. There is no Nova, so a guest stands in for each server."""

import json
import shutil
import subprocess

import pytest
import yaml

from tests.harness import eventually
from tests.interop.cloud import DEVCLOUD
from tests.interop.installing import unguarded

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
    assert "requirement" in map(str.lower, validate(text)["Parameters"])
    with pytest.raises(OSError, match="Unknown Property"):
        validate(text.replace("imeout: ", "imeuot: "))


def test_cluster_completes_when_every_host_has_its_password_and_then_follows_it(cloud, new_guest):
    parameters = {"Image": "debian", "Flavor": "small", "Requirement": "git+https://git.example/a"}
    stack = cloud.create(CLUSTER, WITHOUT_NOVA, HostCount=2, DatabasePassword="first", **parameters)
    boot_data = stack.boot_metadata("Host")
    user_data = yaml.safe_load(CLUSTER.read_text())["Resources"]["Host"]["Properties"]["UserData"]
    _, script = user_data["Fn::Replace"]
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)
    hook = script.split("<<'HOOK'\n")[1].partition("\nHOOK\n")[0]

    guests = [new_guest(boot_data) for _ in range(2)]
    for guest in guests:
        moved = hook.replace("/etc/", f"{guest.root}/etc/")
        guest.write("/etc/collectagent/hooks.d/50-database", moved, 0o755)
        guest.serve()

    def passwords():
        return {guest.path("/etc/database-password").read_text().strip() for guest in guests}

    assert sorted(json.loads(stack.outputs("CREATE_COMPLETE")["Signals"])) == ["host-1", "host-2"]
    assert passwords() == {"first"}
    stack.update(DatabasePassword="second")
    eventually(lambda: passwords() == {"second"}, "the new password")


def test_user_data_installs_the_agent_and_completes_the_stack(cloud, new_guest, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(PROJECT / "collectagent", source / "collectagent")
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT / name, source)
    parameters = {"image": "debian", "flavor": "small", "network": "private", "greeting": 'Hi "é"'}
    stack = cloud.create(ONCE, WITHOUT_NOVA, requirement=str(source), **parameters)
    stack.boot_metadata("boot")
    user_data = yaml.safe_load(stack.resource("boot")["attributes"]["config"])

    # What cloud-init would do, below the guest's root.
    guest = new_guest()
    for file in user_data["write_files"]:
        content = file["content"].replace("/etc/", f"{guest.root}/etc/")
        guest.write(file["path"], content, int(file["permissions"], 8))
    *installing, agent = (
        [word.replace("/opt/", f"{guest.root}/opt/") for word in command]
        for command in user_data["runcmd"]
    )
    for command in installing:
        unguarded(*command)
    guest.run(*agent[1:], command=agent[0])

    assert json.loads(stack.outputs("CREATE_COMPLETE")["report"]) == {"host-1": "motd written"}
    assert guest.path("/etc/motd").read_text().strip() == parameters["greeting"]
