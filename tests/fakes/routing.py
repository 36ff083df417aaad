"""Which service answers a request."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from urllib.parse import unquote

from tests.fakes.messages import Refusal, Reply, Request, text_reply

NOT_FOUND = text_reply(404, "404 Not Found\n\nThe resource could not be found.\n\n")


@dataclass(frozen=True)
class Route:
    """`answer` gets the request and then the pattern's groups. None leaves it to later routes."""

    methods: str  # Separated by spaces.
    pattern: str
    answer: Callable[..., Reply | None]


def dispatch(routes: Iterable[Route], request: Request) -> Reply:
    for route in routes:
        match = re.fullmatch(route.pattern, request.path)
        if not match or request.method not in route.methods.split():
            continue
        try:
            reply = route.answer(request, *map(unquote, match.groups()))
        except Refusal as refusal:
            return refusal.reply
        if reply:
            return reply
    return NOT_FOUND
