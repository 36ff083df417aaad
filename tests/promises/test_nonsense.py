"""Whatever stands where the agent looks for meaning, the cycle ends and the hooks get the data."""

import json
import random

from collectagent.metadata.document import canonical
from tests.harness import deployment

# None is an address, so nothing here can send the agent anywhere.
ODD = (
    *(None, True, 0, -1, 1e308, 10**400, "", " ", "a=b", "\0", "\ud800", "\n", "%s {0}", "../x"),
    *("x" * 200_000, [], [None], [[]], [{}], {}, {"": ""}, {"name": None}, {"\ud800": "\ud800"}),
    {"password": "\ud800\ud800\ud800\ud800"},
    json.loads("[" * 90 + "]" * 90),
)


def places(value):
    for key, child in enumerate(value) if isinstance(value, list) else value.items():
        yield value, key
        if isinstance(child, (list, dict)):
            yield from places(child)


def spoiled(sandbox, number):
    chance = random.Random(number)
    group = chance.choice(["script", "script", "os-apply-config", "absent"])
    transport = chance.choice(["CFN_SIGNAL", "HEAT_SIGNAL", "ZAQAR_SIGNAL"])
    entry = deployment(
        sandbox, "setup", "true", group=group, transport=transport, inputs={"a": 1}, outputs=["b"]
    )
    metadata = {
        "data": {"password": "secret"},
        "completion-handle": sandbox.new_handle(chance.choice(["aws", "token", "heat"])),
        "os-collect-config": {"polling_interval": 1, "cfn": {"timeout": 5}},
        "deployments": [entry],
    }
    for parent, key in chance.sample(list(places(metadata)), 4):
        parent[key] = chance.choice(ODD)
    return {**metadata, "version": number}


def test_nonsense_in_the_metadata_holds_up_no_hook(server, sandbox):
    server.hook("10-app", 'cp "$COLLECTAGENT_METADATA" "$COLLECTAGENT_ROOT/applied"')
    for number in range(15):
        sandbox.metadata = spoiled(sandbox, number)
        done = server.once(timeout=0, expect=None)
        assert "collectagent: " not in done.stderr, number
        applied = json.loads(server.path("applied").read_text())
        assert applied["version"] == number
        assert canonical(applied["data"]) == canonical(sandbox.metadata["data"])
