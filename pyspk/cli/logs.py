"""Where a command's messages go: to the terminal and, inside a recipe, to a log for that command."""

import logging
import os
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

LOG_DIR_VARIABLE = "PYSPK_LOG_DIR"


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefixes = {logging.WARNING: "Warning: ", logging.ERROR: "Error: "}
        return prefixes.get(record.levelno, "") + record.getMessage()


def _log_file(folder: Path, arguments: list[str]) -> logging.Handler:
    """Each call is appended, under its command line."""
    folder.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(folder / f"{arguments[0]}.log", encoding="utf-8", errors="replace")
    handler.handle(logging.makeLogRecord({"msg": f"# {time.strftime('%F %T')} pyspk {shlex.join(arguments)}"}))
    return handler


@contextmanager
def logging_of(arguments: list[str], is_step: bool) -> Iterator[logging.Logger]:
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if is_step and (folder := os.environ.get(LOG_DIR_VARIABLE)):
        handlers.append(_log_file(Path(folder), arguments))
    logger = logging.getLogger("pyspk")
    logger.setLevel(logging.INFO)
    for handler in handlers:
        handler.setFormatter(_Formatter())
        logger.addHandler(handler)
    try:
        yield logger
    finally:
        for handler in handlers:
            logger.removeHandler(handler)
            handler.close()
