"""docs/tutorial.md, followed on real Heat with real nginx. A guest stands in for Nova's server."""

import contextlib
import os
import re
import signal
import socket

import pytest
import requests
import yaml

from tests.interop import artefacts

PAGE = (artefacts.PROJECT / "docs/tutorial.md").read_text()
TEMPLATE = artefacts.PROJECT / "etc/examples/heat-web.yaml"
SERVICE_UNAVAILABLE = 99001
COMMAND = "/usr/local/bin/collectagent"
PATH = f"{os.defpath}:/usr/sbin"
# nginx's own defaults lie outside the guest's root.
CONFINED = "http { access_log off; " + "".join(
    f"{kind}_temp_path /run/{kind}; "
    for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
)
NGINX = '#!/bin/sh\nexec /usr/sbin/nginx -e "$COLLECTAGENT_ROOT/nginx.log" "$@"\n'
SYSTEMCTL = """#!/bin/sh
[ "$1" = reload-or-restart ] || exit 0
echo "$*" >> "$COLLECTAGENT_ROOT/reloads"
kill -HUP "$(cat "$COLLECTAGENT_ROOT/run/nginx.pid")" 2>/dev/null ||
    nginx -c "$COLLECTAGENT_ROOT/etc/nginx/nginx.conf"
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def files(tmp_path_factory):
    with artefacts.served(artefacts.built(tmp_path_factory)) as files:
        yield files


@pytest.fixture
def site(cloud, new_guest, files, tmp_path):
    """The stack, as it is being created, and its server, which has run its user data."""
    template = yaml.safe_load(TEMPLATE.read_text())
    server = template["resources"]["server"]
    script = server["properties"]["user_data"]["str_replace"]["template"]
    transport = "software_config_transport"
    server.update(
        type="OS::Heat::DeployedServer", properties={transport: server["properties"][transport]}
    )
    without_nova = tmp_path / TEMPLATE.name
    without_nova.write_text(yaml.safe_dump(template))
    url, digest = files.address("pyz"), files.sha256("pyz")
    parameters = dict.fromkeys(("image", "flavor", "network", "key_name"), "unused")
    parameters["port"] = free_port()
    stack = cloud.create(without_nova, agent_url=url, agent_sha256=digest, **parameters)

    guest = new_guest(stack.boot_metadata("server"))
    for name, text in {"apt-get": "#!/bin/sh\n", "nginx": NGINX, "systemctl": SYSTEMCTL}.items():
        guest.write(f"/tools/{name}", text, 0o755)
    guest.env["PATH"] = f"{guest.path('/tools')}:{PATH}"
    guest.path("/run").mkdir()
    for old, new in {
        "@url@": url,
        "http {": CONFINED,
        "listen ": "listen 127.0.0.1:",
        " /run/": f" {guest.root}/run/",
        "cd /": f"cd {guest.root}/",
        "within: 10s, steady_for: 3s": "within: 2s, steady_for: 1s",
        "fail_after: 10s}": "fail_after: 0}\npolling_interval: 1",
    }.items():
        assert old in script
        script = script.replace(old, new)
    guest.run("-c", script.replace("@sum@", "0" * 64), command="sh", expect=1)
    guest.run("-c", script.replace("@sum@", digest), command="sh")
    guest.agent = guest.start(command=guest.path(COMMAND))
    yield stack, guest, parameters["port"]
    guest.stop()
    with contextlib.suppress(FileNotFoundError):
        os.kill(int(guest.path("/run/nginx.pid").read_text()), signal.SIGTERM)


def test_heat_validates_the_template_with_its_real_resource_types(cloud):
    body = {"template": TEMPLATE.read_text()}
    known = cloud.call("POST", "", body, f"validate?ignore_errors={SERVICE_UNAVAILABLE}")
    assert set(re.findall(r"--parameter '?(\w+)=", PAGE)) == set(known["Parameters"])


def plain(text):
    """Without what differs from one run to the next."""
    return " ".join(re.sub(r"\d+ s ago", "", text).split())


def failures(cloud, stack):
    """What `openstack stack failures list` asks Heat for, and prints."""
    identifier = stack.resource("web")["physical_resource_id"]
    deployment = cloud.call("GET", f"/{identifier}", collection="software_deployments")
    return f"deploy_stderr: | {deployment['software_deployment']['output_values']['deploy_stderr']}"


def follow(section, cloud, stack, guest, ports):
    """Runs its commands. Each line that it shows must be among those printed."""
    [text] = re.findall(rf"^## {section}\. .*?(?=^## )", PAGE, re.M | re.S)
    text = re.sub(r"\b(80|8080)\b(?!-)", lambda port: str(ports[int(port[1])]), text)
    if update := re.search(r"stack update .* --parameter (\w+)=(\S+)", text):
        stack.update(**{update[1]: update[2]})
    status = stack.wait()["status"]
    examples = re.findall(r"^[#$] ((?:collectagent|openstack) .*)\n([^#$`]*)", text, re.M)
    assert examples
    for command, shown in examples:
        if command == "openstack stack failures list web":
            printed = failures(cloud, stack)
        else:
            printed = guest.run(
                *command.split()[1:], command=guest.path(COMMAND), expect=None
            ).stdout
        for line in shown.splitlines():
            assert f" {plain(line)} " in f" {plain(printed)} ", f"{command}:\n{printed}"
    return status


def test_the_tutorial_goes_as_it_is_written(cloud, site):
    stack, guest, first_port = site
    ports = {80: first_port, 8080: free_port()}

    def answers(port):
        return requests.get(f"http://127.0.0.1:{ports[port]}/", timeout=10).ok

    assert follow(2, cloud, stack, guest, ports) == "CREATE_COMPLETE"
    assert answers(80)
    assert follow(3, cloud, stack, guest, ports) == "UPDATE_COMPLETE"
    assert answers(8080)
    assert follow(4, cloud, stack, guest, ports) == "UPDATE_FAILED"
    assert answers(8080)
    guest.run("status", expect=1)
    reloads = guest.path("reloads").read_text()
    assert len(reloads.splitlines()) == 4
    assert follow(5, cloud, stack, guest, ports) == "UPDATE_COMPLETE"
    assert guest.path("reloads").read_text() == reloads
