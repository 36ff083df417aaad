"""A child's output: logged as it is written, with only a bounded tail kept."""

from __future__ import annotations

from collectagent.system.log import log, secrets

LONGEST_LINE = 8 * 1024
MOST_LINES = 20_000
MOST_BYTES = 8 * 1024 * 1024
_HALF_A_CHARACTER = "\ufffd"  # Left at a cut, it would hide the rest of a secret from the mask.


class Output:
    def __init__(self, label: str | None = None, keep: int = 8 * 1024) -> None:
        """Without a label, nothing is logged."""
        self.cut = False
        self._label = label
        self._keep = keep
        self._tail = bytearray()
        self._line = b""
        self._lines_logged = self._bytes_logged = 0

    @property
    def tail(self) -> bytes:
        return bytes(self._tail)

    @property
    def text(self) -> str:
        return self._tail.decode(errors="replace")

    @property
    def masked(self) -> str:
        text = self.text.lstrip(_HALF_A_CHARACTER) if self.cut else self.text
        return secrets.redactor.mask(text, cut_before=self.cut)

    def write(self, data: bytes) -> None:
        self._tail += data
        if len(self._tail) > self._keep:
            del self._tail[: -self._keep]
            self.cut = True
        if self._label:
            *lines, rest = (self._line + data).split(b"\n")
            self._line = rest[: LONGEST_LINE + 1]
            for line in lines:
                self._log(line)

    def close(self) -> None:
        if self._line:
            self._log(self._line)
            self._line = b""

    def _log(self, line: bytes) -> None:
        if not self._label:
            return
        text = line[:LONGEST_LINE].rstrip(b"\r").decode(errors="replace")
        if len(line) > LONGEST_LINE:
            text = secrets.redactor.mask(text.rstrip(_HALF_A_CHARACTER), cut_after=True) + " [cut]"
        log.info("%s: %s", self._label, text)
        self._lines_logged += 1
        self._bytes_logged += len(text)
        if self._lines_logged >= MOST_LINES or self._bytes_logged >= MOST_BYTES:
            log.warning("%s prints too much: the rest of this output is not logged", self._label)
            self._label = None
