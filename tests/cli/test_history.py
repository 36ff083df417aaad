"""`history` and `diff`."""

import json

from tests.harness import eventually


def test_they_show_what_changed_and_what_ran_but_no_secret(server, sandbox):
    server.hook("10-app")
    for number, word in enumerate(["old-marker", "new-marker"]):
        sandbox.metadata = {"db": {"password": word, "url": f"mysql://u:{word}@h", "port": number}}
        server.once()
    assert server.run("history", "-n", "1").stdout.splitlines()[1:] == [
        "    changed db.password",
        "    changed db.port",
        "    changed db.url",
        "    hook 10-app (change): applied",
    ]
    diff = server.run("diff").stdout
    assert "  - db.port: 0\n  + db.port: 1\n" in diff
    assert '+ db.url: "mysql://u:***@h"' in diff
    everything = server.run("history", "--json").stdout
    assert len(json.loads(everything)) == 2
    assert "marker" not in diff + everything + server.run("diff", "1").stdout


def test_they_show_that_a_deployments_script_changed_but_not_the_script(server, sandbox):
    for number in range(2):
        script = f"#!/bin/sh\n: mysql -pmarker{number}\n"
        deployment = {"id": str(number), "name": "set.up", "group": "script", "config": script}
        sandbox.metadata = {"deployments": [deployment]}
        server.once()
    asked = (["diff"], ["diff", "1", "--json"], ["history", "--json"])
    said = [server.run(*words).stdout for words in asked]
    assert '+ deployments."set.up".config: "***"' in said[0]
    assert "marker" not in "".join(said)


def test_a_path_that_flips_is_named_with_the_line_that_ignores_it(server, sandbox):
    server.hook("10-app")
    sandbox.metadata = {"build": {"stamp": 0}}
    agent = server.start()
    for number in range(1, 6):
        eventually(lambda: len(server.runs) == number)  # noqa: B023
        sandbox.metadata = {"build": {"stamp": number % 2}}
    advice = "build.stamp flips back and forth: if it should run no hook, add the setting "
    advice += "`ignore: [build.stamp]`"
    eventually(lambda: advice in agent.log())
    assert advice in server.run("status", expect=None).stdout
