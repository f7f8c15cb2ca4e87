"""The service's log, as text or JSON. A line about one scan has its name in the field `scan`."""

import logging
import traceback
import warnings
from typing import Any

from pythonjsonlogger.json import JsonFormatter

from quietct.engine.faults import cause_of
from quietct.engine.summary import printable


class _Text(logging.Formatter):
    def formatException(self, ei: Any) -> str:  # noqa: N802
        return "".join(traceback.format_tb(ei[2])) + cause_of(ei[1])

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))


class _Json(JsonFormatter):
    formatException = _Text.formatException  # noqa: N815


def set_up_logs(log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        _Json("%(levelname)s %(message)s", rename_fields={"levelname": "level"}, timestamp="time")
        if log_format == "json"
        else _Text("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
    )
    logging.basicConfig(handlers=[handler], force=True)
    for package in ("quietct", "quietct_actors"):
        logging.getLogger(package).setLevel(logging.INFO)
    # These two quote the values of headers when they complain.
    for library in ("pydicom", "pynetdicom"):
        logging.getLogger(library).propagate = False
        warnings.filterwarnings("ignore", module=library)
    logging.captureWarnings(True)
