"""The metrics and the alert rules, read by the real node_exporter and promtool."""

import contextlib
import socket
import subprocess
from pathlib import Path

import requests

from tests.agent.test_metrics import parsed, read
from tests.harness import PATIENCE, deployment, eventually

HERE = Path(__file__).parent


def promtool(*arguments, **options):
    options |= {"capture_output": True, "text": True, "timeout": PATIENCE}
    done = subprocess.run(["promtool", *arguments], check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def scraped(server, directory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    server.start(
        f"--web.listen-address={address}",
        "--collector.disable-defaults",
        "--collector.textfile",
        f"--collector.textfile.directory={directory}",
        command="prometheus-node-exporter",
    )

    def scrape():
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"http://{address}/metrics", timeout=PATIENCE).text

    return eventually(scrape, "node_exporter")


def test_the_alerts_fire_when_they_should():
    promtool("check", "rules", HERE.parents[1] / "etc/alerts.yaml")
    promtool("test", "rules", HERE / "alerts_test.yaml")


def test_node_exporter_serves_every_series_whatever_the_names(server, sandbox):
    file = server.path("/collectagent.prom")
    server.configure(metrics_file=str(file), on_failure="rollback")
    server.write("/etc/collectagent/templates/etc/app.conf", "{{port}}")
    server.hook("10-app", 'grep -q 80 "$COLLECTAGENT_ROOT/etc/app.conf"')
    names = ['a"} 1\ncollectagent_converged 1', "back\\", "twin", "twin", "é\ud800", "x" * 999]
    listed = [deployment(sandbox, "failing", "#!/bin/sh\nexit 1") | {"name": n} for n in names]
    sandbox.metadata = {"port": 80}
    server.once()
    sandbox.metadata = {"port": 0, "deployments": listed}
    server.once(expect=1)
    server.write("/etc/app.conf", "edited")
    server.run("pause", "--for", "1h")
    server.once(expect=1)

    text = scraped(server, server.root)
    served = parsed(text)
    assert "\nnode_textfile_scrape_error 0\n" in text
    assert served == read(file)
    assert sum(n for key, n in served.items() if key.startswith("step_failed")) == 5
    states = [served[name] for name in ("converged", "rolled_back", "drifted_files", "paused")]
    assert states == [0, 1, 1, 1]
    promtool("check", "metrics", input=server.run("status", "--prometheus").stdout)
