"""Templates that could bring the agent down reach the stack as a FAILURE instead."""

import pytest

from tests.harness import COMMAND
from tests.test_limits import CAPS

TEMPLATE = "/etc/collectagent/templates/etc/x"
NESTED = "{{#hosts}}{{#hosts}}" + "x" * 1000 + "{{/hosts}}{{/hosts}}"


@pytest.mark.parametrize(
    ("text", "control", "cause"),
    [(NESTED, "", "larger than the limit of 32 MiB"), ("a", "mode: !!bool x", "x.oac: mode: must")],
    ids=["nested sections", "a tag"],
)
def test_under_a_cap_on_memory_the_stack_is_told_why(server, sandbox, text, control, cause):
    server.write(TEMPLATE, text)
    server.write(f"{TEMPLATE}.oac", control)
    sandbox.metadata = {"hosts": list(range(500)), "completion-handle": sandbox.new_handle()}
    server.run("-c", CAPS, "sh", COMMAND, "--once", command="sh", expect=1)
    [signal] = sandbox.signals
    assert (signal.success, server.path("/etc/x").exists()) == (False, False)
    assert cause in signal.reason


def test_the_drop_in_validates_too_and_keeps_its_peers_blank_lines(bare_server):
    server, flags = bare_server, ("-t", bare_server.path("/etc/collectagent/templates"))
    server.env["OS_CONFIG_FILES"] = str(server.write("/metadata", '{"a": 1}'))
    server.write(TEMPLATE, "{{#a}} \nx\n{{/a}}\n")
    control = server.write(f"{TEMPLATE}.oac", "validate: grep y %s")
    assert "validator grep" in server.run("os-apply-config", *flags, "-v", expect=1).stderr
    control.unlink()
    server.run("os-apply-config", *flags)
    assert server.path("/etc/x").read_text() == " \nx\n"


def test_the_drop_in_closes_a_new_file_with_a_secret_to_others(bare_server):
    server = bare_server
    server.env["OS_CONFIG_FILES"] = str(server.write("/metadata", '{"password": "hunter2!"}'))
    server.write(TEMPLATE, "{{password}}")
    server.path("/").chmod(0o755)
    server.path("/etc").chmod(0o755)
    said = server.run("os-apply-config", "-t", server.path("/etc/collectagent/templates")).stderr
    assert (server.path("/etc/x").stat().st_mode, "closed to others" in said) == (0o100640, True)
