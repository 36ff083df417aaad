"""/var/log/cfn-hup.log, which templates ship elsewhere by its name and its leading times."""

from __future__ import annotations

import contextlib
import io
import logging
import os
from logging.handlers import RotatingFileHandler

from collectagent.errors import ConfigError
from collectagent.system.files import explain, make_directory
from collectagent.system.host import system_path
from collectagent.system.log import mask, one_line

_LOG = "/var/log/cfn-hup.log"
_AWS_FORMAT = "%(asctime)s [%(levelname)s] %(message)s"
_HEAT_FORMAT = "%(levelname)s [%(asctime)s] %(message)s"


class _LogFile(RotatingFileHandler):
    def format(self, record: logging.LogRecord) -> str:
        return one_line(mask(super().format(record)))

    def _open(self) -> io.TextIOWrapper:
        """A new one is readable under any umask: its reader is seldom root."""
        with contextlib.suppress(FileExistsError), open(self.baseFilename, "x") as new:
            os.fchmod(new.fileno(), 0o644)
        return super()._open()


def open_log(*, heat: bool) -> logging.FileHandler:
    path = system_path(_LOG)
    try:
        make_directory(path.parent, 0o755)
        file = _LogFile(path, maxBytes=5 * 2**20, backupCount=5, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"cannot write {explain(error)}: run as root") from None
    file.setFormatter(logging.Formatter(_HEAT_FORMAT if heat else _AWS_FORMAT))
    return file
