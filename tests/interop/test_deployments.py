"""What a deployment may be, and what may befall it, on real Heat."""

import json
import os
import signal
import sys

import pytest

from tests.harness import eventually
from tests.interop import peers
from tests.interop.held_signals import HeldSignals
from tests.interop.installing import in_venv

COUNT_RUN = 'echo run >> "$COLLECTAGENT_ROOT/script-runs"'
PLAYBOOK = """
- hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - copy: {content: "hello {{ who }}", dest: "{{ heat_outputs_path }}.result"}
    - fail: {msg: nobody to greet}
      when: who == "nobody"
"""


@pytest.fixture
def deploy(cloud, new_guest):
    def start(**parameters):
        stack = cloud.create("one-deployment.yaml", **parameters)
        return stack, new_guest(stack.boot_metadata("server"))

    return start


def install_real_hook(guest, name, group=None):
    """heat-agents' own file, in its usual place, working inside the guest's root."""
    source = peers.heat_agents() / f"heat-config-{name}/install.d/hook-{name}.py"
    guest.write(f"/var/lib/heat-config/hooks/{group or name}", source.read_bytes(), 0o755)
    for place in ("WORKING", "OUTPUTS"):
        variable = f"HEAT_{name.upper()}_{place}"
        guest.env[variable] = str(guest.path(variable))
    # Its first line asks for python3.
    guest.env["PATH"] = f"{os.path.dirname(sys.executable)}:{os.defpath}"


def script_runs(guest):
    path = guest.path("script-runs")
    return len(path.read_text().splitlines()) if path.exists() else 0


@pytest.mark.parametrize(("code", "status"), [(0, "CREATE_COMPLETE"), (7, "CREATE_FAILED")])
def test_built_in_script_reports_what_the_real_script_hook_does(deploy, code, status):
    script = f"""#!/bin/sh
        printf '%s\\n' "$text|$number|$flag|$deploy_action" > "$heat_outputs_path.result"
        echo "é out"; echo err >&2; exit {code}
    """
    inputs = {"text": "a 'b' \"c\" $(d) ☃", "number": 5, "flag": True}
    stacks = []
    for group in ("script", "real-script"):
        stack, guest = deploy(group=group, config=script, inputs=inputs)
        install_real_hook(guest, "script", "real-script")
        guest.serve()
        stacks.append(stack)
    built_in, real = (stack.outputs(status) for stack in stacks)
    assert built_in == real
    assert real == {
        "result": f"{inputs['text']}|5|True|CREATE\n",
        "stdout": "é out\n",
        "stderr": "err\n",
        "status_code": code,
    }


def test_real_json_file_hook_writes_its_file(deploy, tmp_path):
    target, content = tmp_path / "new/settings.json", {"port": 8080, "tags": ["a", None]}
    stack, guest = deploy(group="json-file", structure={str(target): content})
    install_real_hook(guest, "json-file")
    guest.serve()
    stack.outputs("CREATE_COMPLETE")
    assert json.loads(target.read_text()) == content


def test_real_ansible_hook_gives_outputs_and_then_fails_an_update(deploy):
    playbook = in_venv("ansible-core==2.19.15", "--no-compile") / "ansible-playbook"
    stack, guest = deploy(group="ansible", config=PLAYBOOK, inputs={"who": "world"})
    install_real_hook(guest, "ansible")
    guest.env |= {"HEAT_ANSIBLE_CMD": str(playbook), "HOME": str(guest.root), "LC_ALL": "C.UTF-8"}
    guest.env["ANSIBLE_REMOTE_TMP"] = str(guest.path("ansible-tmp"))
    guest.env["ANSIBLE_PYTHON_INTERPRETER"] = str(playbook.with_name("python"))
    guest.serve()
    outputs = stack.outputs("CREATE_COMPLETE")
    assert (outputs["result"], outputs["status_code"]) == ("hello world", 0)
    stack.update(inputs={"who": "nobody"})
    assert "nobody to greet" in stack.outputs("UPDATE_FAILED")["stdout"]


def test_real_ansible_hook_without_ansible_fails_the_deployment(deploy):
    stack, guest = deploy(group="ansible", config=PLAYBOOK)
    install_real_hook(guest, "ansible")
    guest.env["HEAT_ANSIBLE_CMD"] = str(guest.path("not-installed"))
    guest.serve()
    assert "is ansible installed?" in stack.outputs("CREATE_FAILED")["stderr"]


def test_real_docker_compose_hook_needs_its_second_script_and_gets_the_new_file(deploy):
    stack, guest = deploy(group="docker-compose", structure={"web": {"image": "web:1"}})
    install_real_hook(guest, "docker-compose")
    compose = guest.write("/compose", '#!/bin/sh\necho "$1"; cat docker-compose.yml\n', 0o755)
    guest.env |= {"HEAT_DOCKER_COMPOSE_CMD": str(compose)}
    guest.env |= {"HEAT_DOCKER_COMPOSE_WORKING": str(guest.path("projects"))}
    guest.serve()
    name = "os-refresh-config/configure.d/50-heat-config-docker-compose"
    assert f"/usr/libexec/{name}" in stack.outputs("CREATE_FAILED")["stderr"]
    source = peers.heat_agents() / "heat-config-docker-compose" / name
    guest.write(f"/usr/libexec/{name}", source.read_bytes(), 0o755)
    stack.update(structure={"web": {"image": "web:2"}})
    assert stack.outputs("UPDATE_COMPLETE")["stdout"] == "up\nweb:\n  image: web:2\n"


def test_stack_is_deleted_only_once_its_delete_deployment_has_run(deploy):
    record = 'echo $deploy_action >> "$COLLECTAGENT_ROOT/script-runs"'
    hold = 'until [ -e "$COLLECTAGENT_ROOT/go" ]; do sleep .1; done'
    stack, guest = deploy(config=f"{record}; {hold}", actions="DELETE")
    guest.serve()
    stack.outputs("CREATE_COMPLETE")
    stack.delete(wait=False)
    eventually(lambda: script_runs(guest), "the script to start")
    guest.await_requests(count=2)
    assert stack.status == "DELETE_IN_PROGRESS"
    guest.write("go", "")
    eventually(lambda: stack.status == "DELETE_COMPLETE", "the stack to go", pause=0.2)
    assert guest.path("script-runs").read_text() == "DELETE\n"


def test_group_without_a_hook_fails_with_its_name(deploy):
    stack, guest = deploy(group="puppet", config="notify { 'hello': }")
    guest.serve()
    assert "no hook for the group puppet" in stack.outputs("CREATE_FAILED")["stderr"]


@pytest.mark.parametrize("transport", ["CFN_SIGNAL", "HEAT_SIGNAL", "ZAQAR_SIGNAL"])
def test_output_is_trimmed_to_what_the_server_takes(deploy, transport):
    script = "#!/bin/sh\nyes 'é☃ and \"so\" on' | head -n 120000; echo the end"
    stack, guest = deploy(config=script, signal_transport=transport)
    guest.serve()
    stdout = stack.outputs("CREATE_COMPLETE")["stdout"]
    assert stdout.endswith("on\nthe end\n") and len(stdout) > 100_000


@pytest.mark.parametrize(
    "transport", ["CFN_SIGNAL", "HEAT_SIGNAL", "TEMP_URL_SIGNAL", "ZAQAR_SIGNAL"]
)
def test_result_survives_a_kill_between_the_script_and_its_signal(deploy, transport):
    script = f'#!/bin/sh\n{COUNT_RUN}\nprintf kept > "$heat_outputs_path.result"'
    stack, guest = deploy(config=script, signal_transport=transport)
    with HeldSignals() as proxy:
        guest.serve(http_proxy=proxy.url)
        assert proxy.holding.wait(60)
        guest.stop(signal.SIGKILL)
    assert (script_runs(guest), stack.status) == (1, "CREATE_IN_PROGRESS")
    guest.serve()
    assert stack.outputs("CREATE_COMPLETE")["result"] == "kept"
    assert script_runs(guest) == 1


def test_script_cut_short_by_a_reboot_fails_and_is_not_run_again(deploy):
    stack, guest = deploy(config=f"#!/bin/sh\n{COUNT_RUN}\nsleep 600")
    guest.serve()
    eventually(lambda: script_runs(guest), "the script to start")
    guest.close()
    guest.reboot()
    guest.serve()
    assert "interrupted" in stack.outputs("CREATE_FAILED")["stderr"]
    assert script_runs(guest) == 1
