"""cfn-init's log files, which templates ship elsewhere by their names and their leading times."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator
from logging.handlers import RotatingFileHandler

from collectagent.system.files import make_directory
from collectagent.system.host import system_path
from collectagent.system.log import log, mask, one_line

_AWS_FORMAT = "%(asctime)s [%(levelname)s] %(message)s"
_HEAT_FORMAT = "%(levelname)s [%(asctime)s] %(message)s"
_OUTPUT, _WIRE = "output", "http"  # The modules that log a child's lines, and each request.


class _Masking(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return one_line(mask(super().format(record)))


@contextlib.contextmanager
def to_files(*, heat: bool, verbose: bool) -> Iterator[None]:
    """Standard error keeps only the warnings. A file that cannot be written is done without."""
    least = logging.DEBUG if verbose else logging.INFO
    takes: dict[str, Callable[[logging.LogRecord], bool]] = {
        "cfn-init.log": lambda record: record.levelno >= least and record.module not in apart,
        "cfn-init-cmd.log": lambda record: record.module == _OUTPUT,
        "cfn-wire.log": lambda record: record.module == _WIRE,
    }
    apart = () if heat else (_OUTPUT, _WIRE)
    [console] = log.handlers
    console.addFilter(lambda record: record.levelno == logging.WARNING)
    log.setLevel(logging.DEBUG)
    with contextlib.ExitStack() as opened:
        for name in ["cfn-init.log"] if heat else takes:
            path = system_path("/var/log") / name
            with contextlib.suppress(OSError):
                make_directory(path.parent, 0o755)
                file = RotatingFileHandler(path, "a", 5 * 2**20, backupCount=5, encoding="utf-8")
                file.setFormatter(_Masking(_HEAT_FORMAT if heat else _AWS_FORMAT))
                file.addFilter(takes[name])
                log.addHandler(file)
                opened.callback(file.close)
                opened.callback(log.removeHandler, file)
        yield
