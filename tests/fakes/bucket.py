"""One S3 bucket with conditional writes, by AWS's documentation of GetObject and PutObject."""

import dataclasses
import hashlib
import threading
import time
from urllib.parse import unquote

from tests.fakes import sigv4
from tests.fakes.cfn_replies import xml_reply
from tests.fakes.messages import Reply
from tests.fakes.routing import Route

NAME = "locks"


def error(status, code, message="", **more):
    return xml_reply(status, {"Error": {"Code": code, "Message": message or code, **more}})


class Bucket:
    """It knows the keys and the role of `aws`, and passes over the headers in `ignores`."""

    def __init__(self, origin, aws):
        self.url = f"{origin}/{NAME}"
        self.objects = {}
        self.ignores = set()
        self.routes = [Route("GET PUT", f"/{NAME}/.+", self._answer)]
        self._aws = aws
        self._guard = threading.Lock()

    def _answer(self, request):
        with self._guard:
            return self._refusal(request) or self._act(request)

    def _refusal(self, request):
        claim = sigv4.claim_of(request)
        session = claim and self._aws.instance.sessions.get(claim.key)
        secret = session.secret if session else claim and self._aws.keys.get(claim.key)
        if not secret:
            return error(403, "InvalidAccessKeyId")
        if claim.region != self._aws.region:
            return error(400, "AuthorizationHeaderMalformed", Region=self._aws.region)
        unquoted = dataclasses.replace(request, target=unquote(request.path))  # S3 quotes it once.
        if claim.service != "s3" or not sigv4.is_valid(unquoted, claim, secret):
            return error(403, "SignatureDoesNotMatch")
        if session and time.time() > session.expires:
            return error(400, "ExpiredToken", "The provided token has expired.")
        return error(403, "AccessDenied") if session and not self._aws.role_is_allowed else None

    def _act(self, request):
        stored = self.objects.get(request.path)
        match, none_match = (
            None if name in self.ignores else request.headers[name]
            for name in ("If-Match", "If-None-Match")
        )
        if stored is None and (request.method == "GET" or match):
            return error(404, "NoSuchKey")
        if request.method == "GET":
            return Reply(200, stored, _etag(stored))
        if stored is not None and (none_match or match not in (None, _etag(stored)["ETag"])):
            return error(412, "PreconditionFailed")
        self.objects[request.path] = request.body
        return Reply(200, b"", _etag(request.body))


def _etag(content):
    return {"ETag": f'"{hashlib.md5(content).hexdigest()}"'}
