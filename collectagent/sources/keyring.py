"""Rotation: the newest credentials are tried first, and the last that worked are kept."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence

from collectagent.cloud.reply import Refusal
from collectagent.config.settings import Credential
from collectagent.sources.source import Answer, Memo
from collectagent.system.log import log

# Heat answers an unknown key with 500, and a wrong secret with 403.
_MAY_BE_THE_KEY = (401, 403, 500)
# A valid key of another project is told that there is no such stack.
_MAY_BE_A_NEW_KEY = (*_MAY_BE_THE_KEY, 400, 404)
_RETRY_NEWEST_AFTER = 300


class Keyring:
    def __init__(self, source: str, newest_first: Sequence[Credential]) -> None:
        self._source = source
        self._credentials = newest_first
        self._newest_refused_at = -math.inf

    def fetch(self, memo: Memo, attempt: Callable[[Credential], Answer]) -> Answer:
        newest, *older = self._credentials
        working = [Credential(memo["key"], memo["secret"])] if "key" in memo else []
        resting = time.monotonic() - self._newest_refused_at < _RETRY_NEWEST_AFTER
        order = [*working, newest, *older] if resting else [newest, *working, *older]
        refusals: list[Refusal] = []
        for credential in dict.fromkeys(order):
            try:
                answer = attempt(credential)
            except Refusal as refusal:
                unproven = working and credential not in working
                if refusal.status not in (_MAY_BE_A_NEW_KEY if unproven else _MAY_BE_THE_KEY):
                    raise
                refusals.append(refusal)
                continue
            if credential != newest and not resting:
                self._note_bad_rotation(refusals[0])
            kept = {"key": credential.name, "secret": credential.secret}
            return answer._replace(memo={**answer.memo, **kept})
        # What the last working key is told says more than what a doubtful one is told.
        raise refusals[list(dict.fromkeys(order)).index(working[0]) if working else 0]

    def _note_bad_rotation(self, refusal: Refusal) -> None:
        if self._newest_refused_at == -math.inf:
            log.warning(
                "%s: the newest credentials get status %s, so earlier ones stay in use",
                self._source,
                refusal.status,
            )
        self._newest_refused_at = time.monotonic()
