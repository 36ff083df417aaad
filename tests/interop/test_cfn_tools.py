"""The same command lines and files, given to the real tools and to ours."""

import base64
import json
import re
import shlex
import subprocess
from urllib.parse import parse_qsl

import pytest

from tests.fakes import Sandbox
from tests.harness import eventually, is_running
from tests.interop.cfn_peers import aws_tools, new_guest
from tests.interop.installing import CACHE, in_venv
from tests.interop.peers import PROJECT

METADATA = {"app": {"v1.2": {"port": 80}, "name": "a b", "off": False, "list": [1, "é"]}}
RECORD = "env | grep -a ^CFN_ | grep -av _FILE= | sort"


class Run:
    """One side of a comparison."""

    def __init__(self, guest, sandbox, dialect):
        self.guest, self.sandbox, self.aws = guest, sandbox, sandbox.aws
        cloud = self.aws if dialect == "aws" else sandbox
        cloud.keys = {"KEY": "se/cr+et="}
        self.keys = guest.credential_file("KEY", "se/cr+et=")
        self.aws.instance.role, self.aws.instance.id = "web", "i-0123456789abcdef0"
        self.main = f"stack=sandbox\nregion={self.aws.region}\nurl={self.aws.url}\n"
        if dialect == "heat":
            guest.move_to_heat(sandbox.url)
            guest.write("/var/lib/heat-cfntools/nova_meta.json", '{"uuid": "nova-uuid"}')
            guest.write("/var/lib/cloud/data/instance-id", "nova-uuid\n")
            self.main = f"stack=sandbox\ncredential-file={self.keys}\n"

    def command(self, line):
        """Its exit code, its output, and what the cloud was asked."""
        self.sandbox.requests.clear()
        handles = {kind: self.sandbox.new_handle(kind) for kind in ("aws", "s3")}
        handles["expired"] = self.sandbox.new_handle(age=3600)
        handles["base64"] = base64.b64encode(handles["s3"].encode()).decode()
        where = f"--stack sandbox --region {self.aws.region} --url {self.aws.url}"
        self.done = self.guest.run(
            *shlex.split(line.format(where=where, keys=self.keys, **handles))
        )
        asked = [_gist(r) for r in self.sandbox.requests if not r.path.startswith("/latest/")]
        return self.done.returncode, self.done.stdout.decode(), asked

    def hooks(self, **hooks):
        self.guest.write("/etc/cfn/cfn-hup.conf", f"[main]\n{self.main}")
        for name, (triggers, path, *more) in hooks.items():
            action = f"action=(echo {name}; {RECORD}) >> /var/work/{name}; test ! -e /var/work/fail"
            lines = [f"[{name}]", f"triggers={triggers}", f"path={path}", action, *more]
            self.guest.write(f"/etc/cfn/hooks.d/{name}.conf", "\n".join(lines) + "\n")

    def hup(self, metadata):
        """What each action that ran was given."""
        self.sandbox.metadata = metadata
        assert self.command("cfn-hup --no-daemon")[:2] == (0, ""), self.done.stderr
        ran = {}
        for name, (text, *_) in self.guest.files("/var/work").items():
            if name != "fail":
                ran[name] = text.decode().splitlines()[1:]
                self.guest.path(f"/var/work/{name}").unlink()
        return ran


def _gist(request):
    """Without what differs by design: the reply's format, and how the request is signed."""
    if request.method == "PUT":
        return request.media_type, json.loads(request.body)
    names = ("Action", "StackName", "LogicalResourceId", "UniqueId", "Status")
    sent = {**request.query, **dict(parse_qsl(request.body.decode()))}
    by_identity = request.headers.get("Authorization", "").startswith("CFN_V1")
    return [sent.get(n) for n in names], by_identity, "X-Amz-Security-Token" in request.headers


def on_both(dialect, scenario):
    results = []
    for tools in (dialect, "ours"):
        with Sandbox(METADATA) as sandbox, new_guest(tools, sandbox) as guest:
            results.append(scenario(Run(guest, sandbox, dialect)))
    return results


@pytest.mark.parametrize(
    ("dialect", "flags", "status"),
    [
        ("aws", "-e 0 -r 'all set' --data blue -i web1 {aws}", 0),
        ("aws", "{s3}", 0),
        ("aws", "-e 3 {base64}", 0),
        ("aws", """{s3} -e 0 -s false -d '-"é"' --reas=why""", 0),
        ("aws", "--exit -9 {s3}", 0),
        ("aws", "--exit-code 1 {where} --resource Config --role web", 0),
        ("aws", "{where} --resource Config -r dropped", 0),
        ("aws", "{where} --resource Config -i 'a b' -f {keys} --role web", 0),
        ("aws", "{where} --resource Config --access-key KEY --secret-key se/cr+et=", 0),
        ("aws", "{where} --resource Config --access-key KEY --secret-key wrong", 1),
        ("aws", "{where} --resource Config -f /etc/passwd", 1),
        ("aws", "{where} --resource Config {s3}", 1),
        ("aws", "{s3}x", 1),
        ("aws", "--resource Config", 1),
        ("aws", "not-a-url", 1),
        ("aws", "", 1),
        ("aws", "-s maybe {s3}", 2),
        ("aws", "-e oops {s3}", 2),
        ("aws", "--bogus", 2),
        ("heat", "-e 0 -r 'all set' --data blue -i web1 {aws}", 0),
        ("heat", "{aws}", 0),
        ("heat", "-e 0 -s 'Wiki is set up' -k {aws}", 0),
        ("heat", "-e 0 -s false {aws}", 0),
        ("heat", "--exit 00 -r '' {aws}", 0),
        ("heat", "-s True {aws}", 0),
        ("heat", "", 2),
    ],
)
def test_cfn_signal_sends_prints_and_exits_alike(dialect, flags, status):
    real, ours = on_both(dialect, lambda run: run.command(f"cfn-signal {flags}"))
    as_in_2_0 = re.sub(r"with (\w+)\.", r"with status \1", real[1])
    assert ours == (real[0], as_in_2_0, real[2])
    assert ours[0] == status
    assert ours[2] or status


@pytest.mark.parametrize(
    ("dialect", "flags", "status"),
    [
        ("aws", "{where} -r Config -k app.name", 0),
        ("aws", r"{where} -r Config -k 'app.v1\.2' --role web", 0),
        ("aws", "{where} -r Config -k app.list -f {keys}", 0),
        ("aws", "{where} -r Config -k app.absent", 1),
        ("aws", "{where} -r Absent", 1),
        ("aws", "{where}", 1),
        ("heat", "-s sandbox -r Config --credential-file {keys}", 0),
        ("heat", "-s sandbox -r Config --credential-file {keys} -k app.name --region x", 0),
        ("heat", """-s sandbox -r Config --credential-file {keys} -k "app.'v1.2'.port" """, 0),
        ("heat", "-s sandbox -r Config --access-key KEY --secret-key se/cr+et= -k app.off", 0),
        ("heat", "-s sandbox -r Config --credential-file {keys} -k absent", 0),
        ("heat", "-s sandbox -r Absent --credential-file {keys}", 1),
        ("heat", "-s sandbox -r Config -k boot", 0),
        ("heat", "-s sandbox", 2),
    ],
)
def test_cfn_get_metadata_asks_prints_and_exits_alike(dialect, flags, status):
    def scenario(run):
        if dialect == "heat":
            run.guest.write("/var/lib/heat-cfntools/cfn-init-data", '{"boot": "data"}')
        code, printed, asked = run.command(f"cfn-get-metadata {flags}")
        return code, printed.replace(", \n", ",\n"), asked  # Python 2 leaves a space there.

    real, ours = on_both(dialect, scenario)
    assert ours == real
    assert ours[0] == status


def test_cfn_hup_fires_the_same_actions_with_the_same_variables():
    def scenario(run):
        path = r"Resources.Config.Metadata.a\.b"
        run.hooks(
            add=("post.add", path),
            update=("post.update", path),
            remove=("post.remove", path),
            every=("post.add, post.update,post.remove", "resources.Config.metadata"),
            id=("post.add, post.update, post.remove", "Resources.Config.PhysicalResourceId"),
            time=("post.add, post.update, post.remove", "Resources.Config"),
            absent=("post.add", "Resources.Absent.Metadata"),
        )
        detail = run.aws.details["Config"]
        passes = [run.hup({"a.b": value}) for value in ("one", "one", {"x": [1, "é"]}, None, 2)]
        detail |= {"ResourceStatus": "UPDATE_IN_PROGRESS", "PhysicalResourceId": "i-new"}
        detail |= {"LastUpdatedTimestamp": "2025-01-02T03:04:05Z"}
        passes.append(run.hup({"a.b": 3}))
        detail["ResourceStatus"] = "UPDATE_COMPLETE"
        run.guest.write("/var/work/fail", "")
        passes += [run.hup({"a.b": 3}), run.hup({"a.b": 4})]
        run.guest.path("/var/work/fail").unlink()
        passes += [run.hup({"a.b": 4}), run.hup({"a.b": 4})]
        detail["ResourceStatus"] = "DELETE_COMPLETE"
        return [*passes, run.hup(None)]

    real, ours = on_both("aws", scenario)
    assert ours == real
    assert [len(ran) for ran in ours] == [4, 0, 2, 2, 2, 0, 4, 4, 4, 0, 4]


def test_heats_cfn_hup_fires_at_the_same_passes():
    def scenario(run):
        run.hooks(update=("post.update", "Resources.Config.Metadata.a", "runas=root"))
        return [list(run.hup({"a": 1, "other": other})) for other in (1, 1, 2, 2)]

    assert on_both("heat", scenario) == [[["update"], [], ["update"], []]] * 2


@pytest.mark.parametrize("dialect", ["aws", "heat"])
def test_taking_over_from_the_real_cfn_hup_fires_only_for_what_changed_since(dialect):
    with Sandbox() as sandbox, new_guest(dialect, sandbox) as guest:
        run, triggers = Run(guest, sandbox, dialect), "post.add, post.update, post.remove"
        user = ["runas=root"] if dialect == "heat" else []
        paths = {"time": "", "id": ".PhysicalResourceId", "a": ".Metadata.a", "b": ".Metadata.b"}
        run.hooks(**{n: (triggers, f"Resources.Config{path}", *user) for n, path in paths.items()})
        assert {"time", "id", "a"} <= run.hup({"a": 1, "b": False}).keys()
        guest.use("ours")
        assert run.hup({"a": 1, "b": False}) == {}
        assert "a" in run.hup({"a": 2, "b": False})


def test_ubuntus_init_script_changes_over_from_the_real_daemon_and_restarts_ours():
    with Sandbox({"a": 1}) as sandbox, new_guest("aws", sandbox) as guest:
        Run(guest, sandbox, "aws").hooks(a=("post.add", "Resources.Config.Metadata.a"))
        script = (CACHE / "aws-cfn-bootstrap-1.4-31/init/ubuntu/cfn-hup").read_text()
        script = script.replace("/usr/local/bin", str(guest.path("/bin")))
        script = script.replace(". /lib/lsb/init-functions", "")  # It would turn to systemd.
        guest.write("/var/work/init", f"PATH=$PATH:/sbin\n{script}")
        pid_file = guest.path("/var/run/cfn-hup.pid")

        def daemon_after(*command):
            guest.run(*command)
            return int(eventually(lambda: pid_file.exists() and pid_file.read_text()))

        try:
            pids = [daemon_after("cfn-hup")]
            eventually(guest.path("/var/work/a").exists)
            guest.use("ours")
            assert daemon_after("cfn-hup") == pids[0]
            pids += [daemon_after("sh", "init", "restart") for _ in range(2)]
            eventually(lambda: [*map(is_running, pids)] == [False, False, True])
        finally:
            guest.run("sh", "init", "stop")


def test_known_differences_from_awss_tools():
    def scenario(run):
        false = run.command("cfn-get-metadata {where} -r Config -k app.off")[:2]
        run.aws.stack_status = "CREATE_COMPLETE"
        late = run.command("cfn-signal {where} --resource Config")[0]
        assert b"cannot be signaled" in run.done.stderr
        path = "Resources.Config.Metadata.on"
        run.hooks(update=("post.update", path), remove=("post.remove", path))
        run.hup({"on": True})
        return false, late, list(run.hup({"on": False}))

    assert on_both("aws", scenario) == [((1, ""), 1, ["remove"]), ((0, "false\n"), 0, ["update"])]


def test_known_difference_from_heats_tools_is_that_a_refused_signal_fails():
    real, ours = on_both("heat", lambda run: run.command("cfn-signal {expired}")[0])
    assert (real, ours) == (0, 1)


def test_documented_hook_runs_the_real_cfn_init():
    page = (PROJECT / "docs/aws.md").read_text("utf-8")
    hook = re.search(r"```sh\n(#!/bin/sh.*?)```", page, re.DOTALL)[1]
    hook = hook.replace("/opt/aws/bin/cfn-init", shlex.join(map(str, aws_tools()("cfn-init"))))
    init = {"config": {"files": {"/etc/motd": {"content": "hello"}}}}
    with (
        Sandbox({"AWS::CloudFormation::Init": init}) as sandbox,
        new_guest("ours", sandbox) as guest,
    ):
        cfn = {"region": sandbox.aws.region, "metadata_url": sandbox.aws.url}
        cfn |= {"stack_name": "sandbox", "path": "Config.Metadata"}
        settings = {"cfn": cfn, "completion": {"resource": "Config"}}
        guest.write("/etc/collectagent/collectagent.yaml", json.dumps(settings))
        guest.write("/etc/collectagent/hooks.d/10-init", hook, 0o755)
        assert guest.run("collectagent", "--once").returncode == 0
        assert guest.path("/etc/motd").read_text() == "hello"
        init["config"]["commands"] = {"fail": {"command": "false"}}
        assert guest.run("collectagent", "--once").returncode == 1
        assert [heard.success for heard in sandbox.signals] == [True, False]


def test_example_template_is_clean_under_cfn_lint():
    lint = [in_venv("cfn-lint==1.64.0") / "cfn-lint", "--include-checks", "I", "--"]
    templates = list((PROJECT / "etc/examples").glob("aws-*.yaml"))
    done = subprocess.run([*lint, *templates], capture_output=True, text=True, check=False)
    assert templates
    assert (done.returncode, done.stdout) == (0, "")
