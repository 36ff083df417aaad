"""What the cloud does on the wire. The same tests run against the sandbox and the real servers.

A subclass of HeatProtocol supplies a `heat` fixture with:

- `node()`: a cfn block and the metadata that it leads to, which has AWKWARD under `extra`;
- `handle(kind)`: a new handle's `offer`, and `stored()`, the id-to-data map of its signals;
- `server(transport)`: a heat `block`, and the `inputs` of a deployment whose `outcome()` is
  None until it is signalled, and then whether it succeeded;
- `pushed(source)`: the `request` or `zaqar` `block` of a server, and `change()`, which gives that
  server new metadata and returns it.

Real Heat's minute of silence over a misshapen AWS signal is left to the sandbox's own tests.
"""

import base64
import hmac
import http.client
import json
import shlex
import time
import uuid
from collections import namedtuple
from urllib.parse import quote, unquote, urlsplit
from xml.etree import ElementTree

import pytest

from tests.interop.cloud import eventually

AWKWARD = {
    "markup": "<a href='x'>&amp;</a>]]>",
    "text": 'é ☃ 😀 "quoted" \\ \n',
    "values": [True, None, 1, 1.5, "1", {}],
}
JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
OVERSIZED = "x" * 1024 * 1024

Answer = namedtuple("Answer", "status phrase headers body")
Handle = namedtuple("Handle", "offer stored")
Server = namedtuple("Server", "block inputs outcome")
Pushed = namedtuple("Pushed", "block change")


def send(method, url, body=None, content_type=JSON, token=None, headers=()):
    """http.client, because it neither adds a content type nor re-quotes the URL."""
    headers = dict(headers)
    if body is not None and content_type:
        headers["Content-Type"] = content_type
    if token:
        headers["X-Auth-Token"] = token
    if isinstance(body, dict):
        body = json.dumps(body)
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=30)
    try:
        connection.request(method, url.partition(parts.netloc)[2], body, headers)
        reply = connection.getresponse()
        return Answer(reply.status, reply.reason, reply.headers, reply.read())
    finally:
        connection.close()


def poll_url(block, signed_host=None, **changes):
    """A signed DescribeStackResource. A change to None leaves that parameter out."""
    parameters = {
        "AWSAccessKeyId": block["access_key_id"],
        "Action": "DescribeStackResource",
        "LogicalResourceId": block["path"].partition(".")[0],
        "SignatureMethod": "HmacSHA256",
        "SignatureVersion": "2",
        "StackName": block["stack_name"],
        **changes,
    }
    query = "&".join(f"{k}={quote(v, safe='')}" for k, v in sorted(parameters.items()) if v)
    parts = urlsplit(block["metadata_url"])
    text = f"GET\n{signed_host or parts.netloc}\n{parts.path}\n{query}"
    digest = hmac.digest(block["secret_access_key"].encode(), text.encode(), "sha256")
    return f"{block['metadata_url']}?{query}&Signature={quote(base64.b64encode(digest), safe='')}"


def poll(block, **changes):
    return send("GET", poll_url(block, **changes))


def detail(answer, field):
    assert answer.status == 200, answer.body
    path = f"DescribeStackResourceResult/StackResourceDetail/{field}"
    return ElementTree.fromstring(answer.body).findtext(path)


def refusal(answer):
    """The status, and the AWS error code or else the media type."""
    if answer.headers.get_content_type() != "application/xml":
        return answer.status, answer.headers.get_content_type()
    code = ElementTree.fromstring(answer.body).findtext("Error/Code")
    assert answer.phrase == code
    return answer.status, code


def login(credentials, **changes):
    given = {**credentials, **changes}
    user = {"id": given["user_id"], "password": given["password"]}
    identity = {"methods": ["password"], "password": {"user": user}}
    auth = {"identity": identity, "scope": {"project": {"id": given["project_id"]}}}
    return send("POST", given["auth_url"] + "auth/tokens", {"auth": auth})


def token_and_endpoint(credentials, service_type="orchestration"):
    answer = login(credentials)
    assert answer.status == 201, answer.body
    [url] = [
        endpoint["url"]
        for service in json.loads(answer.body)["token"]["catalog"]
        for endpoint in service["endpoints"]
        if (service["type"], endpoint["interface"], endpoint["region"])
        == (service_type, "public", credentials["region_name"])
    ]
    return answer.headers["X-Subject-Token"], url


def by_short_name(inputs):
    return {item["name"].removeprefix("deploy_"): item["value"] for item in inputs}


def aws_signal(identity="node0", **changes):
    return {"Status": "SUCCESS", "Reason": "done", "UniqueId": identity, "Data": "x", **changes}


def settled(handle, count):
    """The handle's signals once it has `count`, since the native API answers before it stores."""
    eventually(lambda: len(handle.stored()) >= count, f"{count} stored signals", 20)
    return handle.stored()


class Queue:
    """A Zaqar queue, reached with the credentials that Heat hands to a guest."""

    def __init__(self, credentials, name=None):
        self.token, endpoint = token_and_endpoint(credentials, "messaging")
        self.url = f"{endpoint}/v2/queues/{name or credentials['queue_id']}/messages"
        self.headers = {"Client-ID": str(uuid.uuid4())}

    def call(self, method, query="", body=None):
        return send(method, self.url + query, body, token=self.token, headers=self.headers)

    def post(self, *bodies):
        return self.call("POST", "", {"messages": [{"body": b, "ttl": 600} for b in bodies]})

    def page(self, query="?echo=true&limit=20"):
        answer = self.call("GET", query)
        assert answer.status == 200, answer.body
        return json.loads(answer.body)

    def bodies(self, *query):
        return [message["body"] for message in self.page(*query)["messages"]]


class Polls:
    @pytest.fixture(scope="class", name="node")
    @classmethod
    def node(cls, heat):
        return heat.node()

    @pytest.fixture
    def block(self, node):
        return node[0]

    def test_poll_gives_metadata_as_ascii_json_inside_xml(self, node):
        block, metadata = node
        answer = poll(block)
        assert answer.headers["Content-Type"] == "application/xml; charset=UTF-8"
        assert answer.body.isascii()
        assert json.loads(detail(answer, "Metadata")) == metadata
        assert metadata["extra"] == AWKWARD

    def test_poll_in_json_nests_the_metadata(self, node):
        block, metadata = node
        response = json.loads(poll(block, ContentType="JSON").body)["DescribeStackResourceResponse"]
        assert (
            response["DescribeStackResourceResult"]["StackResourceDetail"]["Metadata"] == metadata
        )

    def test_stack_may_be_named_by_its_arn(self, block):
        arn = detail(poll(block), "StackId")
        assert detail(poll(block, StackName=arn), "StackName") == block["stack_name"]

    def test_polls_share_a_connection(self, block):
        url = urlsplit(poll_url(block))
        connection = http.client.HTTPConnection(url.netloc, timeout=30)
        sockets = set()
        for _ in range(3):
            connection.request("GET", f"{url.path}?{url.query}")
            assert b"<Metadata>" in connection.getresponse().read()
            sockets.add(connection.sock)
        connection.close()
        assert len(sockets) == 1 and None not in sockets

    def test_polls_are_never_conditional(self, block):
        answer = send("GET", poll_url(block), headers={"If-None-Match": "*", "Accept": JSON})
        assert detail(answer, "Metadata")
        assert "ETag" not in answer.headers and "Last-Modified" not in answer.headers

    @pytest.mark.parametrize(("minutes_old", "status"), [(14, 200), (16, 403), (-1440, 200)])
    def test_timestamp_lasts_a_quarter_of_an_hour(self, block, minutes_old, status):
        timestamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 60 * minutes_old))
        assert poll(block, Timestamp=timestamp).status == status

    @pytest.mark.parametrize(("host", "status"), [("127.0.0.1", 200), ("heat.example", 403)])
    def test_host_is_signed_but_its_port_is_optional(self, block, host, status):
        assert poll(block, signed_host=host).status == status

    @pytest.mark.parametrize(
        ("changes", "expected"),
        [
            ({"AWSAccessKeyId": "0" * 32}, (500, "text/plain")),
            ({"AWSAccessKeyId": None}, (403, "MissingAuthenticationToken")),
            ({"StackName": "no-such-stack"}, (400, "InvalidParameterValue")),
            ({"LogicalResourceId": "NotYet"}, (403, "AccessDenied")),
            ({"Timestamp": "soon"}, (403, "AccessDenied")),
            ({"SignatureMethod": "HmacSHA1"}, (403, "AccessDenied")),
        ],
        ids=str,
    )
    def test_bad_poll_is_refused(self, block, changes, expected):
        assert refusal(poll(block, **changes)) == expected

    def test_only_the_message_tells_a_wrong_secret_from_a_missing_resource(self, block):
        wrong_secret = poll({**block, "secret_access_key": "wrong"}, ContentType="JSON")
        missing = poll(block, LogicalResourceId="NotYet")
        assert refusal(wrong_secret) == refusal(missing) == (403, "AccessDenied")
        assert b"<Message>User is not authorized to perform action</Message>" in wrong_secret.body
        assert b"action:You are not authorized to use this action.\nTraceback" in missing.body

    def test_unsigned_poll_is_refused(self, block):
        unsigned = poll_url(block).partition("&Signature=")[0]
        assert refusal(send("GET", unsigned)) == (400, "IncompleteSignature")

    @pytest.mark.parametrize("parameter", ["StackName", "LogicalResourceId"])
    def test_engine_error_in_json_is_a_string_with_status_200(self, block, parameter):
        answer = poll(block, ContentType="JSON", **{parameter: "unknown"})
        assert answer.status == 200
        assert isinstance(json.loads(answer.body), str)

    @pytest.mark.parametrize(("path", "status"), [("/v1", 404), ("/", 300), ("/v1//v1/", 403)])
    def test_path_must_be_exact(self, block, path, status):
        url = block["metadata_url"].replace("/v1/", path)
        assert poll({**block, "metadata_url": url}).status == status


class AwsHandles:
    @pytest.fixture(scope="class", name="aws_handle")
    @classmethod
    def aws_handle(cls, heat):
        return heat.handle("aws")

    @pytest.mark.parametrize("content_type", [None, JSON, "text/plain"])
    def test_aws_signal_is_stored_before_the_reply(self, aws_handle, content_type):
        identity = f"as {content_type}"
        answer = send("PUT", aws_handle.offer, aws_signal(identity), content_type)
        assert (answer.status, ElementTree.fromstring(answer.body).tag) == (200, "resource")
        assert aws_handle.stored()[identity] == "x"

    def test_repeated_unique_id_overwrites(self, aws_handle):
        before = aws_handle.stored()
        send("PUT", aws_handle.offer, aws_signal(7, Data="first"))
        send("PUT", aws_handle.offer, aws_signal("7", Data="again"))
        assert aws_handle.stored() == {**before, "7": "again"}

    @pytest.mark.parametrize(
        ("method", "body", "content_type", "expected"),
        [
            pytest.param("POST", aws_signal(), JSON, (403, "AccessDenied"), id="post"),
            pytest.param("PUT", aws_signal(), FORM, (403, "AccessDenied"), id="form"),
            pytest.param("PUT", aws_signal(), "image/png", (500, "text/plain"), id="other type"),
            pytest.param("PUT", None, JSON, (500, "text/plain"), id="no body"),
            pytest.param("PUT", '{"Status": ', JSON, (500, "text/plain"), id="broken"),
            pytest.param(
                "PUT", " " + json.dumps(aws_signal()), JSON, (500, "text/plain"), id="space"
            ),
            pytest.param("PUT", aws_signal(Data=OVERSIZED), JSON, (500, "text/plain"), id="big"),
        ],
    )
    def test_bad_aws_signal_is_refused(self, aws_handle, method, body, content_type, expected):
        assert refusal(send(method, aws_handle.offer, body, content_type)) == expected
        assert "node0" not in aws_handle.stored()

    def test_signed_url_takes_no_extra_parameter(self, aws_handle):
        assert send("PUT", aws_handle.offer + "&a=b", aws_signal()).status == 403

    def test_colons_of_the_arn_may_be_decoded(self, aws_handle):
        path, query = aws_handle.offer.split("?")
        assert "arn%3Aopenstack" in path
        assert send("PUT", f"{unquote(path)}?{query}", aws_signal("decoded")).status == 200


class NativeHandles:
    @pytest.fixture(scope="class", name="token_handle")
    @classmethod
    def token_handle(cls, heat):
        return heat.handle("token")

    @pytest.fixture
    def post(self, token_handle):
        offer = token_handle.offer
        return lambda *body: send("POST", offer["endpoint"], *body, token=offer["token"])

    def test_token_handle_offers_a_curl_command(self, token_handle):
        offer = token_handle.offer
        assert offer["signal"] == "null"
        assert shlex.split(offer["curl_cli"]) == [
            *("curl", "-i", "-X", "POST", "-H", f"X-Auth-Token: {offer['token']}"),
            *("-H", f"Content-Type: {JSON}", "-H", f"Accept: {JSON}", offer["endpoint"]),
        ]

    def test_invalid_native_signal_gets_200_and_is_dropped(self, token_handle, post):
        before = token_handle.stored()
        for body in ({"status": "OK"}, aws_signal(), {"id": "extra", "colour": "red"}):
            answer = post(body)
            assert (answer.status, answer.body) == (200, b"null")
        post({"status": "SUCCESS", "reason": "done", "id": "valid", "data": AWKWARD})
        assert settled(token_handle, len(before) + 1) == {**before, "valid": AWKWARD}

    @pytest.mark.parametrize(
        ("body", "content_type"),
        [
            pytest.param(None, None, id="no body"),
            pytest.param({"status": "FAILURE", "id": "lost"}, FORM, id="form"),
            pytest.param(' {"status": "FAILURE", "id": "lost"}', JSON, id="space"),
        ],
    )
    def test_unread_body_is_a_numbered_success(self, token_handle, post, body, content_type):
        before = token_handle.stored()
        number = len(before) + 1
        assert post(body, content_type).status == 200
        assert settled(token_handle, number) == {**before, str(number): None}

    @pytest.mark.parametrize("body", ['{"status": ', {"data": OVERSIZED}], ids=["broken", "big"])
    def test_unreadable_native_signal_gets_400(self, post, body):
        assert post(body).status == 400

    @pytest.mark.parametrize("token", [None, "wrong"])
    def test_native_signal_needs_its_token(self, token_handle, token):
        assert send("POST", token_handle.offer["endpoint"], {}, token=token).status == 401

    def test_native_signal_to_an_unknown_resource_gets_404(self, token_handle):
        offer = token_handle.offer
        url = offer["endpoint"].replace("/resources/", "/resources/no-such-")
        assert send("POST", url, {}, token=offer["token"]).status == 404

    def test_cfn_transport_takes_a_put_with_native_keys(self, heat):
        handle = heat.handle("cfn")
        assert [handle.offer[key] for key in ("curl_cli", "endpoint", "token")] == [None] * 3
        [(key, url)] = json.loads(handle.offer["signal"]).items()
        assert key == "alarm_url" and "/v1/waitcondition/" in url
        assert send("POST", url, {}).status == 403
        assert send("PUT", url).status == 500
        assert send("PUT", url, {"id": "node0", "data": "x"}).status == 200
        assert send("PUT", url, {}).status == 200
        assert handle.stored() == {"node0": "x", "2": None}

    def test_heat_transport_takes_a_login_and_a_post(self, heat):
        handle = heat.handle("heat")
        offer = json.loads(handle.offer["signal"])
        assert set(offer) == {
            *("auth_url", "username", "user_id", "password"),
            *("project_id", "domain_id", "region_name", "alarm_url"),
        }
        token, endpoint = token_and_endpoint(offer)
        assert offer["alarm_url"].startswith(endpoint)
        assert send("POST", offer["alarm_url"], {"id": "a", "data": "x"}, token=token).status == 200
        assert settled(handle, 1) == {"a": "x"}


class Servers:
    @pytest.fixture(scope="class", name="server")
    @classmethod
    def server(cls, heat):
        return heat.server("HEAT_SIGNAL")

    @pytest.fixture(scope="class", name="session")
    @classmethod
    def session(cls, server):
        return token_and_endpoint(server.block)

    def test_heat_block_has_heats_keys(self, server):
        assert set(server.block) == {
            *("auth_url", "user_id", "password", "project_id"),
            *("region_name", "stack_id", "resource_name"),
        }

    def test_keystone_tells_its_versions(self, server):
        auth_url = server.block["auth_url"]
        root, v3 = send("GET", auth_url.removesuffix("v3/")), send("GET", auth_url.rstrip("/"))
        assert (root.status, v3.status) == (300, 200)
        version = json.loads(v3.body)["version"]
        assert json.loads(root.body)["versions"]["values"] == [version]
        assert version["links"] == [{"rel": "self", "href": auth_url}]

    def test_token_tells_when_it_expires(self, server):
        expires_at = json.loads(login(server.block).body)["token"]["expires_at"]
        assert time.strptime(expires_at, "%Y-%m-%dT%H:%M:%S.%fZ") > time.gmtime()

    def test_token_names_its_user_project_and_role(self, server):
        token = json.loads(login(server.block).body)["token"]
        for holder in (token["user"], token["project"]):
            assert holder["name"] and holder["domain"]["name"] == "heat"
        assert [role["name"] for role in token["roles"]] == ["heat_stack_user"]

    @pytest.mark.parametrize("field", ["user_id", "password", "project_id"])
    def test_wrong_login_gets_401(self, server, field):
        answer = login(server.block, **{field: "wrong"})
        assert answer.status == json.loads(answer.body)["error"]["code"] == 401

    def test_native_metadata_comes_in_an_envelope(self, server, session):
        token, endpoint = session
        path = "/stacks/{stack_id}/resources/{resource_name}/metadata".format(**server.block)
        [(key, metadata)] = json.loads(send("GET", endpoint + path, token=token).body).items()
        assert key == "metadata"
        assert metadata["os-collect-config"] == {
            "collectors": ["heat", "local"],
            "heat": server.block,
        }
        assert send("GET", endpoint + path, token="wrong").status == 401

    def test_native_metadata_of_another_resource_gets_403(self, server, session):
        token, endpoint = session
        url = f"{endpoint}/stacks/{server.block['stack_id']}/resources/other/metadata"
        assert send("GET", url, token=token).status == 403

    def test_bare_stack_name_must_be_looked_up(self, server, session):
        token, endpoint = session
        by_name = f"{endpoint}/stacks/{server.block['stack_id'].partition('/')[0]}"
        path = f"/resources/{server.block['resource_name']}/metadata"
        assert send("GET", by_name + path, token=token).status == 404
        answer = send("GET", by_name, token=token)
        assert answer.status == 302
        assert answer.headers["Location"].endswith(f"/stacks/{server.block['stack_id']}")
        # It leads into the project of the stack's owner, where a guest may not go.
        assert send("GET", answer.headers["Location"] + path, token=token).status == 403

    def test_deployment_fails_by_heat_signal(self, server):
        inputs = by_short_name(server.inputs)
        assert set(inputs) == {
            *("server_id", "action", "stack_id", "resource_name", "signal_transport"),
            *("auth_url", "username", "user_id", "password", "project_id", "region_name"),
        }
        token, endpoint = token_and_endpoint(inputs)
        path = "/stacks/{stack_id}/resources/{resource_name}/signal".format(**inputs)
        assert send("POST", endpoint + path, {"deploy_status_code": 3}, token=token).status == 200
        eventually(lambda: server.outcome() is not None, "the deployment to end", 20)
        assert server.outcome() is False

    def test_deployment_takes_its_first_cfn_signal_as_final(self, heat):
        server = heat.server("CFN_SIGNAL")
        inputs = by_short_name(server.inputs)
        assert list(inputs) == [
            *("server_id", "action", "stack_id", "resource_name", "signal_transport"),
            *("signal_id", "signal_verb"),
        ]
        assert (inputs["action"], inputs["signal_verb"]) == ("CREATE", "POST")
        url = inputs["signal_id"]
        assert send("PUT", url, {}).status == 403
        assert send("POST", url, {"deploy_status_code": 0}, content_type=None).status == 403
        assert server.outcome() is None
        answer = send("POST", url, {"deploy_status_code": "0"})
        assert (answer.status, answer.body) == (200, b"")
        eventually(server.outcome, "the deployment to succeed", 20)
        assert send("POST", url, {"deploy_status_code": 3}).status == 200
        assert server.outcome() is True


class Swift:
    @pytest.fixture(scope="class", name="pushed_object")
    @classmethod
    def pushed_object(cls, heat):
        return heat.pushed("request")

    @pytest.fixture
    def url(self, pushed_object):
        return pushed_object.block["metadata_url"]

    def test_object_holds_the_metadata_without_an_envelope(self, url):
        assert json.loads(send("GET", url).body)["os-collect-config"] == {
            "collectors": ["request", "local"],
            "request": {"metadata_url": url},
        }

    def test_etag_is_bare_and_a_match_gets_304_with_the_objects_time(self, url):
        first = send("GET", url)
        assert first.headers["ETag"].isalnum()
        again = send("GET", url, headers={"If-None-Match": first.headers["ETag"]})
        assert (again.status, again.body) == (304, b"")
        assert again.headers["X-Timestamp"] == first.headers["X-Timestamp"]

    def test_new_version_has_a_new_etag_and_a_later_time(self, pushed_object, url):
        old = send("GET", url).headers
        metadata = pushed_object.change()
        new = send("GET", url, headers={"If-None-Match": old["ETag"]})
        assert json.loads(new.body) == metadata
        assert new.headers["ETag"] != old["ETag"]
        assert float(new.headers["X-Timestamp"]) > float(old["X-Timestamp"])

    def test_temp_url_is_bound_to_its_method_and_its_expiry(self, url):
        assert send("HEAD", url).status == 200
        assert send("PUT", url, {}).status == 401
        assert send("GET", url.replace("temp_url_expires=2", "temp_url_expires=3")).status == 401
        assert send("GET", url.partition("?")[0]).status == 401

    def test_swift_handle_keeps_every_put_and_takes_aws_keys_for_success(self, heat):
        handle = heat.handle("swift")
        assert send("POST", handle.offer, {}).status == 401
        for data in ("first", "again"):
            assert send("PUT", handle.offer, {"id": "a", "data": data}, None).status == 201
        assert send("PUT", handle.offer, aws_signal(Status="FAILURE")).status == 201
        assert settled(handle, 2) == {"a": "again", "3": None}

    def test_deployment_fails_by_temp_url(self, heat):
        server = heat.server("TEMP_URL_SIGNAL")
        inputs = by_short_name(server.inputs)
        assert inputs["signal_verb"] == "PUT"
        assert send("PUT", inputs["signal_id"], {"deploy_status_code": 3}).status == 201
        eventually(lambda: server.outcome() is not None, "the deployment to end", 20)
        assert server.outcome() is False


class Zaqar:
    @pytest.fixture(scope="class", name="pushed_queue")
    @classmethod
    def pushed_queue(cls, heat):
        return heat.pushed("zaqar")

    @pytest.fixture
    def queue(self, pushed_queue):
        """A new one, in the same project."""
        return Queue(pushed_queue.block, uuid.uuid4().hex)

    def test_zaqar_block_has_heats_keys(self, pushed_queue):
        assert set(pushed_queue.block) == {
            *("auth_url", "user_id", "password", "project_id", "region_name", "queue_id")
        }

    def test_guest_may_list_its_queue_and_delete_by_id(self, pushed_queue):
        queue = Queue(pushed_queue.block)
        metadata = pushed_queue.change()
        assert metadata in queue.bodies()
        ids = [message["id"] for message in queue.page()["messages"]]
        for _ in range(2):
            assert queue.call("DELETE", "?ids=" + ",".join(ids)).status == 204
            assert queue.page() == {"messages": [], "links": []}

    def test_unknown_queue_is_empty(self, queue):
        assert queue.page() == {"messages": [], "links": []}

    def test_pages_come_oldest_first_and_even_the_last_has_a_link(self, queue):
        assert queue.post(*range(13)).status == 201
        assert queue.bodies("?echo=true") == list(range(10))
        [link] = queue.page("?echo=true")["links"]
        following = "?" + urlsplit(link["href"]).query
        assert link["rel"] == "next"
        assert queue.bodies(following) == [10, 11, 12]
        assert len(queue.page(following)["links"]) == 1

    def test_own_messages_are_hidden_without_echo(self, queue):
        queue.post(AWKWARD)
        assert (queue.bodies(""), queue.bodies()) == ([], [AWKWARD])

    def test_pop_takes_the_oldest(self, queue):
        queue.post("old", "new")
        [popped] = json.loads(queue.call("DELETE", "?pop=1").body)["messages"]
        assert (popped["body"], queue.bodies()) == ("old", ["new"])

    @pytest.mark.parametrize(("count", "statuses"), [(20, (200, 204)), (21, (400, 400))])
    def test_request_covers_at_most_twenty_messages(self, queue, count, statuses):
        ids = ",".join(str(uuid.uuid4()) for _ in range(count))
        answers = queue.call("GET", f"?limit={count}"), queue.call("DELETE", f"?ids={ids}")
        assert tuple(answer.status for answer in answers) == statuses

    @pytest.mark.parametrize(("excess", "status"), [(0, 201), (1, 400)])
    def test_post_holds_at_most_256_kib(self, queue, excess, status):
        envelope = len(json.dumps({"messages": [{"body": "", "ttl": 600}]}))
        assert queue.post("x" * (256 * 1024 - envelope + excess)).status == status

    def test_queue_needs_a_token_and_a_client_id(self, queue):
        assert send("GET", queue.url, token="wrong", headers=queue.headers).status == 401
        assert send("GET", queue.url, token=queue.token).status == 400
        assert send("GET", queue.url, token=queue.token, headers={"Client-ID": "me"}).status == 400

    def test_zaqar_transport_takes_a_message_with_native_keys(self, heat):
        handle = heat.handle("zaqar")
        offer = json.loads(handle.offer["signal"])
        assert set(offer) == {
            *("auth_url", "username", "user_id", "password"),
            *("project_id", "domain_id", "region_name", "queue_id"),
        }
        assert Queue(offer).post({"id": "a", "data": "x"}).status == 201
        assert settled(handle, 1) == {"a": "x"}

    def test_deployment_fails_by_zaqar(self, heat):
        server = heat.server("ZAQAR_SIGNAL")
        assert Queue(by_short_name(server.inputs)).post({"deploy_status_code": 3}).status == 201
        eventually(lambda: server.outcome() is not None, "the deployment to end", 20)
        assert server.outcome() is False


class HeatProtocol(Polls, AwsHandles, NativeHandles, Servers, Swift, Zaqar):
    pass
