"""The places besides stderr to which the replaced tools log."""

from __future__ import annotations

import logging
import os
from logging.handlers import SysLogHandler
from pathlib import Path

from collectagent.system.files import explain
from collectagent.system.host import system_path
from collectagent.system.log import Formatter, log, mask, one_line, open_log


def copy_to_file(path: Path) -> str:
    """Log to a file too. A problem is returned, since a log must not hold up the work."""
    try:
        stream = open_log(path)
    except OSError as error:
        return f"cannot log to {explain(error)}"
    handler = logging.StreamHandler(stream)
    handler.setFormatter(Formatter(stream))
    log.addHandler(handler)
    return ""


def copy_to_syslog(facility: str) -> str:
    """Log to the socket of syslog or journald too, or return the problem."""
    number = SysLogHandler.facility_names.get(facility.lower().removeprefix("log_"))
    if number is None:
        return f"cannot log to syslog: there is no facility {facility}"
    try:
        handler = SysLogHandler(str(system_path("/dev/log")), number)
    except OSError as error:
        return f"cannot log to syslog: {explain(error)}"
    handler.setFormatter(_Bare())
    log.addHandler(handler)
    return ""


class _Bare(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"os-collect-config[{os.getpid()}]: {one_line(mask(record.getMessage()))}"
