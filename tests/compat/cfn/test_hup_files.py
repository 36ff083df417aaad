import pytest

from collectagent.compat.cfn import hup_files
from collectagent.compat.cfn.hup_paths import parse_place
from collectagent.errors import ConfigError

MAIN = """\
# usual AWS form: no credentials; interval in minutes
[main]
stack=arn:aws:cloudformation:eu-west-1:111122223333:stack/shop/0000-1111
region=eu-west-1
interval=2
"""
RELOAD = """\
[reload]
triggers=post.add, post.update
path=Resources.Web.Metadata.AWS::CloudFormation::Init
action=PATH=/usr/bin:/bin; . /etc/shop/env.sh; $TOOLS/apply --all
"""
UNSUPPORTED = """
[heat-only]
triggers=service.restarted
path=Resources.Web.Metadata
action=/usr/local/bin/tell-ops
runas=root

[command-queue]
triggers=on.command
send_result=True
path=Resources.Web.Metadata.AWS::CloudFormation::Init
action=/usr/local/bin/apply
"""


@pytest.fixture
def read(server):
    def read(main=MAIN, hooks=RELOAD, dialect="aws"):
        server.write("/etc/cfn/cfn-hup.conf", main)
        server.write("/etc/cfn/hooks.conf", hooks)
        return hup_files.read(server.path("/etc/cfn"), server.path("/etc/cfn/hooks.d"), dialect)

    return read


def test_usual_files_are_read_and_what_cannot_work_is_refused_with_the_reason(read, caplog):
    config = read(MAIN + "multi-threaded=false\nsqs_url=x\n", RELOAD + UNSUPPORTED)
    (action,) = config.actions
    assert (action.name, action.triggers) == ("reload", {"post.add", "post.update"})
    assert action.place[1:] == ("Web", "METADATA", ("AWS::CloudFormation::Init",))
    assert action.command == "PATH=/usr/bin:/bin; . /etc/shop/env.sh; $TOOLS/apply --all"
    assert (config.settings["polling_interval"], config.umask, config.verbose) == (120, 0o22, False)
    first, second = caplog.messages
    assert "[heat-only] never runs for service.restarted" in first
    assert "[command-queue] never runs for on.command: the SQS command channel" in second


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", " \n\n").strip(),
        lambda text: text.replace("\n", "\n    "),
        lambda text: text.replace("region=", "Region : ").replace("path=", "PATH = "),
        lambda text: text.replace("[main]", "[Main]").replace("post.add,", "Post.Add"),
        lambda text: text.replace("=2", '="2"').replace("=eu-west-1", "='eu-west-1'"),
        lambda text: text.replace("=2", "=2 ; minutes").replace("update", "update # both"),
        lambda text: text.replace("interval=2", "interval=9\n[main]\ninterval=120s"),
    ],
)
def test_files_are_read_as_people_save_them(read, retype):
    assert read(retype(MAIN), retype(RELOAD)) == read()


@pytest.mark.parametrize(
    ("written", "command"),
    [
        ("date +%s 100%", "date +%s 100%"),
        ("date +%%s %%(tool)s", "date +%s %(tool)s"),
        ("%(TOOL)s; printf '%(%F)T %(none)s'", "/opt/apply; printf '%(%F)T %(none)s'"),
        ("a ; b # c", "a ; b # c"),
        ("a\n  b", "a\nb"),
        ('"a b"', '"a b"'),
    ],
)
def test_action_is_shell_text_with_configparsers_interpolation(read, written, command):
    defaults = "[DEFAULT]\nhome=/opt\ntool=%(home)s/apply\n"
    assert read(hooks=f"{defaults}{RELOAD}action={written}\n").actions[0].command == command


def test_hooks_d_merges_in_name_order_without_backups(server, read):
    for name in ("20-b.conf.bak", "20-b.conf", "10-a", "30~", ".hidden"):
        server.write(f"/etc/cfn/hooks.d/{name}", f"[reload]\naction={name}\n")
    server.write("/etc/cfn/hooks.d/40-directory/file", "nonsense")
    assert read().actions[0].command == "20-b.conf"


def test_incomplete_hook_is_skipped_and_named(read, caplog):
    assert len(read(hooks=RELOAD + "[half]\ntriggers=post.add\n").actions) == 1
    assert "hook [half] is skipped: it has no path and no action" in caplog.text


@pytest.mark.parametrize(
    ("main", "hook", "warning"),
    [
        ("", " runas=app", "hooks.conf, line 5: runas is indented, so it is only a part of action"),
        ("", "\n# who\n\trunas: app", "hooks.conf, line 7: runas is indented"),
        (
            "",
            "run_as=app",
            "line 5: run-as is no key of [reload], and is passed over: is it runas?",
        ),
        ("intervall=3", "", "cfn-hup.conf, line 6: intervall is no key of [main]"),
        ("", "  PATH=/bin port=80 apply\n  echo a: b", ""),
        ("", "  %(tool)s\ntool=apply", ""),
    ],
)
def test_line_that_is_not_taken_as_meant_is_named(read, caplog, main, hook, warning):
    read(MAIN + main, RELOAD + hook)
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)


def nested(levels, width, last):
    lines = (f"k{n}=" + f"%(k{n + 1})s" * width for n in range(levels))
    return "\n".join([*lines, f"k{levels}={last}\n"])


def test_nested_references_are_expanded_once_each(read):
    assert read(hooks=f"{RELOAD}action=a%(k0)s\n{nested(9, 10, '')}").actions[0].command == "a"


@pytest.mark.parametrize(("levels", "width"), [(9, 10), (2000, 1)])
def test_references_that_multiply_or_go_deep_are_refused(read, levels, width):
    with pytest.raises(ConfigError, match=r"\[main\]: k0: .* 10 levels and 4 MiB"):
        read(MAIN + nested(levels, width, "x"))


def test_role_beats_the_credential_file(read):
    settings = read(MAIN + "role=web\ncredential-file=/absent\n").settings
    assert (settings["cfn.role"], settings.get("cfn.credential_file")) == ("web", None)


@pytest.mark.parametrize("written", ["77", "077", "0077"])
def test_umask_is_octal_with_or_without_its_zero(read, written):
    assert read(f"{MAIN}umask={written}\n").umask == 0o77


def test_heats_dialect_takes_hooks_from_the_main_file_and_only_the_resource_from_a_path(read):
    _, action = read(MAIN + RELOAD, "", "heat").actions
    assert action.place[1:] == ("Web", "METADATA", ())


@pytest.mark.parametrize(
    ("path", "place"),
    [
        ("Resources.Web", ("Web", "LAST_UPDATED", ())),
        ("resources.Web.physicalresourceid", ("Web", "PHYSICAL_RESOURCE_ID", ())),
        (r"Resources.Web.METADATA.a\.b.*", ("Web", "METADATA", ("a.b", "*"))),
    ],
)
def test_path_names_a_part_of_a_resource(path, place):
    assert parse_place(path)[1:] == place


@pytest.mark.parametrize(
    ("main", "hooks", "cause"),
    [
        ("[main]\n", RELOAD, "stack=NAME"),
        ("stack=shop\n", RELOAD, r"line 1: a \[section\] must come first"),
        (MAIN + "hunter2\n", RELOAD, "cfn-hup.conf, line 6: write key=value"),
        (MAIN + "interval=0\n", RELOAD, "interval: must be more than 0"),
        (MAIN + "interval=soon\n", RELOAD, "interval: .* not a duration"),
        (MAIN + "umask=0999\n", RELOAD, "umask: .* not an octal number"),
        (MAIN + "verbose=loud\n", RELOAD, "verbose: .* neither true nor false"),
        (MAIN.encode("utf-16"), RELOAD, "not UTF-8"),
        pytest.param(MAIN + "#" * 2**20, RELOAD, "limit of 1 MiB", id="large"),
        (MAIN, UNSUPPORTED, "no valid hook"),
        (MAIN + RELOAD, "", "no valid hook"),
        (MAIN, RELOAD + "path=Web.Metadata\n", r"hook \[reload\]: path: .* must be Resources"),
        (MAIN, RELOAD + "path=Resources.Web.Properties\n", "must be Resources"),
        (MAIN, RELOAD + "path=Resources.Web.Metadata.a..b\n", "must be Resources"),
        (MAIN, RELOAD + "action=%(action)s\n", "defined by itself"),
    ],
    ids=range(15),
)
def test_mistake_is_refused_with_its_place_and_cause(read, main, hooks, cause):
    with pytest.raises(ConfigError, match=cause):
        read(main, hooks)


def test_hook_file_that_others_can_write_is_refused(server, read):
    server.write("/etc/cfn/hooks.d/open.conf", RELOAD, 0o666)
    with pytest.raises(ConfigError, match="other users can write"):
        read()
