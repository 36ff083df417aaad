"""Only a poll can correct the polled block, so no mistake in it may end the polls."""

import pytest


@pytest.mark.parametrize(
    "mistake",
    [{"metadata_url": "SANDBOX/wrong/"}, {"path": "Typo.Metadata"}, {"timeout": "soon"}],
    ids=lambda mistake: next(iter(mistake)),
)
def test_a_mistake_is_reported_and_its_correction_arrives(server, sandbox, mistake):
    block = sandbox.block()
    block["cfn"] |= {k: v.replace("SANDBOX", sandbox.origin) for k, v in mistake.items()}
    sandbox.metadata = {"os-collect-config": block}
    assert "the polled os-collect-config block" in server.once(timeout=0, expect=None).stderr
    sandbox.metadata = {"os-collect-config": sandbox.block(), "mended": True}
    server.hook("10-hook")
    server.once(timeout=0)
    assert [change["path"] for change in server.runs[0][2]] == ["mended"]


def test_a_mistyped_section_is_named_in_the_log(server, sandbox):
    sandbox.metadata = {"os-collect-config": {**sandbox.block(), "rolout": {"group": "web"}}}
    assert server.once().stderr.count("there is no setting rolout: did you mean rollout?") == 1
