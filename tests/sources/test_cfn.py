import pytest

from collectagent.errors import Unavailable
from tests import ec2
from tests.ec2 import METADATA
from tests.fakes.messages import Reply

server = ec2.server


def on_heat(server, **changes):
    return server.source({**server.sandbox.block()["cfn"], "region": "", **changes})


def on_aws(server, **changes):
    return server.source({**server.keys, **changes})


def failure(source):
    with pytest.raises(Unavailable) as error:
        source.fetch({})
    return error.value


@pytest.fixture(params=[on_heat, on_aws])
def source_on(request):
    return request.param


def test_awkward_metadata_arrives_whole(server, source_on):
    server.sandbox.metadata = {"text": '<a> & "b"\r\né 😀 ]]>', "values": [1, 2.5, None, True, {}]}
    assert source_on(server).fetch({}).document == server.sandbox.metadata


def test_unchanged_metadata_is_not_parsed_again(server, source_on):
    source = source_on(server)
    memo = source.fetch({}).memo
    assert source.fetch(memo).document is None
    server.sandbox.metadata = {}
    assert source.fetch(memo).document == {}


def test_paths_merge_in_order_at_one_request_per_resource(server, source_on):
    server.sandbox.resources = {"A": {"x": {"n": 1}, "y": {"m": 1}}, "B": {"n": 2}}
    source = source_on(server, path="A.Metadata.x, B.Metadata, A.Metadata.y")
    assert source.fetch({}).document == {"n": 2, "m": 1}
    assert (len(server.calls), server.sandbox.connections) == (2, 1)


@pytest.mark.parametrize(("key", "cause"), [("absent", "does not exist"), ("answer", "not a map")])
def test_path_that_names_no_map_is_no_answer(server, source_on, key, cause):
    assert cause in str(failure(source_on(server, path=f"Config.Metadata.{key}")))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"<StackResourceDetail><Metadata/></StackResourceDetail>", "has no Metadata yet"),
        (b"<StackResourceDetail><Metadata>{</Metadata></StackResourceDetail>", "not valid JSON"),
        (b"<StackResourceDetail><Metadata>[]</Metadata></StackResourceDetail>", "not an object"),
        (b"<StackResourceDetail><Metadata>{}", "not XML"),
        (b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "not what CloudFormation sends"),
        (b"<StackResourceDetail>" + b"<b/>" * 2000, "not what CloudFormation sends"),
        (b"<html>Log in</html>", "web page"),
        (b"", "not XML"),
    ],
    ids=range(8),
)
def test_nonsense_is_no_answer(server, source_on, body, cause):
    server.sandbox.intercept = lambda *_: Reply(200, body)
    assert cause in str(failure(source_on(server)))


def test_resource_that_heat_has_yet_to_create_is_waited_for(server):
    server.sandbox.metadata = None
    error = failure(on_heat(server))
    assert "Config does not exist yet" in str(error)
    assert not error.final


def test_placeholders_of_a_resource_that_is_not_built_are_no_answer(server):
    server.aws.details["Config"]["ResourceStatus"] = "INIT_COMPLETE"
    error = failure(on_aws(server))
    assert (str(error), error.final) == ("Heat has not built Config yet", False)
    server.aws.details["Config"]["ResourceStatus"] = "CREATE_IN_PROGRESS"
    assert on_aws(server).fetch({}).document == METADATA


def test_heats_default_policy_is_named(server):
    server.sandbox.default_policy = True
    assert "overrides the rule" in str(failure(on_heat(server)))


def test_heats_url_may_lack_its_slash_and_a_region_signs_with_sigv4(server):
    source = on_heat(server, metadata_url=server.sandbox.url.rstrip("/"), region="nova")
    assert source.fetch({}).document == METADATA
    assert server.calls[0].headers["Authorization"].startswith("AWS4-HMAC-SHA256 ")


def test_credential_file_is_read_again_at_each_poll(server, source_on):
    cloud = server.sandbox if source_on is on_heat else server.aws
    file = server.credential_file(cloud.keys)
    source = source_on(server, access_key_id="", secret_access_key="", credential_file=file)
    assert source.fetch({}).document == METADATA
    cloud.keys = {"NEW": "rotated"}
    server.credential_file(cloud.keys)
    assert source.fetch({}).document == METADATA


def test_validation_error_is_final_and_names_the_stack_and_the_resource(server):
    error = failure(on_aws(server, path="Web.Metadata"))
    assert error.final
    assert "stack sandbox is in eu-west-1 and has Web" in str(error)


def test_throttling_is_not_final(server):
    server.aws.throttled = 1
    error = failure(on_aws(server))
    assert not error.final
    assert "throttled" in str(error)
