"""Debian with its kernel, systemd and cloud-init, on real Heat."""

import re
import uuid
from pathlib import Path

import pytest

from tests.boot.machine import PATIENCE, heats_user_data
from tests.interop.artefacts import documented_line

# It records its runs, syncs nothing, and hangs once if it is told to.
HOOK = """\
#!/bin/sh
# collectagent-watch: app
revision=$(collectagent get app.revision) || exit 0
echo "$revision $COLLECTAGENT_REASON" >> /srv/runs
if [ "$revision" = hang ] && [ ! -e /srv/hanging ]; then
    sync /srv/runs; touch /srv/hanging; sync /srv
    sleep 3000
fi
echo "$revision" > /srv/revision
"""
SET_UP = f"""\
mkdir -p /etc/collectagent/hooks.d
cat > /etc/collectagent/hooks.d/50-app <<'END'
{HOOK}END
chmod 755 /etc/collectagent/hooks.d/50-app
echo 'from user data' > /srv/needed
"""
# It lets an agent that does not wait for it show that, by polling first.
SLOW_USER_DATA = f"""\
#!/bin/sh -e
until systemctl -q is-active collectagent; do sleep 1; done
sleep 20
systemctl reload collectagent
sleep 10
{SET_UP}"""
FIRST_SCRIPT = "echo ran >> /srv/deployed; cat /srv/needed"
DRAINED = "/etc/collectagent.drained"
BOOTED = "test -e /run/cloud-init/result.json"


class Server:
    """A machine and its stack."""

    def __init__(self, rig, image, user_data):
        self.stack = rig.cloud.create(Path(__file__).with_name("server.yaml"), script=FIRST_SCRIPT)
        self.user_data = heats_user_data(rig.cloud, self.stack.boot_metadata("server"), user_data)
        self.machine = rig.machine(image).give(self.user_data).start()
        self.run = self.machine.run
        self.created = self.stack.wait(PATIENCE)

    def update(self, **parameters):
        self.stack.update(**parameters)

    def revise(self, revision=None):
        revision = revision or uuid.uuid4().hex
        self.update(app={"revision": revision})
        return revision

    def updated(self):
        """What the script printed, once the update is complete."""
        shown = self.stack.wait(PATIENCE)
        assert shown["status"] == "UPDATE_COMPLETE", shown["reason"]
        return shown["outputs"]["printed"].strip()

    def deploy(self, script):
        self.update(script=f"#!/bin/sh -e\n{script}")
        return self.updated()

    def reasons(self, revision):
        """Why the hook ran, each time that it did for that revision."""
        return re.findall(rf"^{revision} (.*)", self.run("cat /srv/runs"), re.M)

    def settle(self):
        self.machine.wait_for(BOOTED)
        self.run("collectagent status --wait")

    @property
    def pid(self):
        return self.run("systemctl show --value -p MainPID collectagent")

    def wait_for_restart(self, pid):
        now = "$(systemctl show --value -p MainPID collectagent)"
        self.machine.wait_for(f'[ "{now}" != {pid} ] && systemctl -q is-active collectagent')


@pytest.fixture(scope="module", params=["deb", "pyz"])
def artefact(request):
    return request.param


@pytest.fixture(scope="module")
def baked(rig, artefact):
    server = Server(rig, rig.image(artefact), SLOW_USER_DATA)
    server.machine.is_shared = True
    yield server
    server.machine.cut_power()


@pytest.fixture
def server(rig, baked):
    """Has the agent in its image. The tests share it, and each finds it on and converged."""
    if not baked.machine.is_on:
        rig.switch_off()
        baked.machine.start()
    baked.settle()
    baked.stack.wait(PATIENCE)
    return baked


@pytest.fixture
def original(rig, baked):
    """The same, switched off for its disk to be copied."""
    rig.switch_off()
    return baked


def test_the_first_boot_waits_for_user_data(server):
    assert server.created["status"] == "CREATE_COMPLETE", server.created["reason"]
    assert server.created["outputs"]["printed"] == "from user data\n"
    assert server.reasons("first") == ["first"]


def test_an_update_is_applied(server):
    revision = server.revise()
    server.updated()
    assert server.run("cat /srv/revision") == revision
    assert server.reasons(revision) == ["change"]


def test_needrestart_leaves_the_agent_alone(server):
    pid = server.pid
    printed = server.deploy("""
        python=$(readlink -f /usr/bin/python3)
        cp -p $python $python.new && mv $python.new $python
        needrestart -r a -l 2>&1
    """)
    assert "collectagent.service" in printed.partition("deferred")[2]
    assert server.pid == pid


def test_a_deployment_upgrades_the_agent_and_outlasts_stop_grace(rig, server, artefact):
    pid = server.pid
    upgrade = documented_line(rig.files, artefact).replace("install -y", "reinstall -y")
    restart = "collectagent restart-service" if artefact == "pyz" else ""
    assert server.deploy(f"{upgrade}\n{restart}\nsleep 45; echo whole").endswith("whole")
    server.wait_for_restart(pid)


def test_a_deployment_reboots_and_goes_on(server):
    boot = server.run("cat /proc/sys/kernel/random/boot_id")
    server.update(script='''#!/bin/sh -e
        [ "$COLLECTAGENT_REASON" = reboot ] || exec collectagent reboot
        cat /proc/sys/kernel/random/boot_id
    ''')  # fmt: skip
    server.machine.wait_until_off()
    assert server.stack.status == "UPDATE_IN_PROGRESS"
    server.machine.start()
    assert server.updated() == server.run("cat /proc/sys/kernel/random/boot_id") != boot


def test_a_power_cut_during_a_hook_loses_no_change(server):
    server.revise("hang")
    server.machine.wait_for("test -e /srv/hanging && sync /srv")
    server.machine.cut_power()
    assert server.stack.status == "UPDATE_IN_PROGRESS"
    server.machine.start()
    server.updated()
    assert server.run("cat /srv/revision") == "hang"
    assert server.reasons("hang") == ["change", "retry"]


def test_a_power_cut_just_after_success_loses_no_work(server):
    revision = server.revise()
    server.updated()
    server.machine.cut_power()
    server.machine.start()
    server.settle()
    assert server.run("cat /srv/revision") == revision
    assert server.reasons(revision) == ["change"]


def test_a_power_cut_between_drain_and_rejoin_brings_the_server_back_into_its_pool(server):
    server.run("""
        rm -f /srv/hanging
        printf 'drain 1s\\nrejoin 1s\\n' > /etc/collectagent/drain.conf
        collectagent install-service --hook drain
        sync
    """)
    server.revise("hang")
    server.machine.wait_for(f"test -e /srv/hanging && test -e {DRAINED}")
    server.machine.cut_power()
    assert server.stack.status == "UPDATE_IN_PROGRESS"
    server.machine.start()
    server.updated()
    server.run(f"test ! -e {DRAINED}")
    assert server.run("cat /srv/revision") == "hang"
    history = server.run("collectagent history -n 3; rm /etc/collectagent/hooks.d/10-drain")
    assert history.rindex("10-drain (rejoin): applied") > history.rindex("50-app (retry): applied")


def test_a_clone_without_boot_data_keeps_out_of_the_originals_stack(rig, original):
    clone = rig.machine(original.machine.disk).give()
    original.update(script="touch /srv/originals-work")
    clone.start().wait_for(BOOTED)
    clone.run("collectagent --once --timeout 0", expect=None)
    status = clone.run("collectagent status", expect=None)
    clone.run("test ! -e /srv/originals-work")
    assert original.stack.status == "UPDATE_IN_PROGRESS"
    assert "another instance" in status


def test_a_clone_with_the_same_boot_data_anew_works(rig, original):
    clone = rig.machine(original.machine.disk).give(original.user_data)
    revision = original.revise()
    clone.start()
    original.updated()
    assert f"{revision} first" in clone.run("cat /srv/runs")


def test_user_data_installs_it_in_one_line_and_may_wait_for_it(rig, artefact):
    line = documented_line(rig.files, artefact)
    user_data = f"#!/bin/sh -e\n{SET_UP}{line}\ncollectagent status --wait\ntouch /srv/waited"
    server = Server(rig, rig.image("nothing"), user_data)
    assert server.created["status"] == "CREATE_COMPLETE", server.created["reason"]
    server.machine.wait_for(BOOTED)
    server.run("test -e /srv/waited")
    assert server.reasons("first") == ["first"]


def test_an_upgrade_from_the_first_release_repeats_nothing(rig, artefact):
    # That release does not wait for user data, so this comes before it starts.
    server = Server(rig, rig.image("first release"), f"#cloud-boothook\n#!/bin/sh\n{SET_UP}")
    assert server.created["status"] == "CREATE_COMPLETE", server.created["reason"]
    server.settle()
    pid = server.pid
    server.run(documented_line(rig.files, artefact, "from pip"))
    server.wait_for_restart(pid)
    server.run("rm -r /opt/collectagent")
    server.settle()
    revision = server.revise()
    server.updated()
    assert server.run("cat /srv/runs") == f"first first\n{revision} change"
    assert server.run("cat /srv/deployed") == "ran"
