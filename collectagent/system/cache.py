"""The one cache, by which a poll that brings nothing does no work twice."""

from collections.abc import Callable, Container
from typing import Generic, TypeVar

T = TypeVar("T")


class Cache(Generic[T]):
    """It holds a value under each name, and makes that anew when what it was made from changes."""

    def __init__(self) -> None:
        self._held: dict[str, tuple[object, T]] = {}

    def get(self, made_from: object, make: Callable[[], T], name: str = "") -> T:
        if name not in self._held or self._held[name][0] != made_from:
            self._held[name] = made_from, make()
        return self._held[name][1]

    def forget(self, name: str = "") -> None:
        self._held.pop(name, None)

    def keep_only(self, names: Container[str]) -> None:
        self._held = {name: held for name, held in self._held.items() if name in names}
