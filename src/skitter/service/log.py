"""The operator's log, which shows nothing that a caller or the server should keep secret."""

import logging
from collections.abc import Iterable

from skitter import urls
from skitter.service.refusals import logger


class _Discreet(logging.Formatter):
    """An exception's text can hold paths and secrets, so only its class and module are shown."""

    def __init__(self, secrets: Iterable[str]) -> None:
        super().__init__()
        self._secrets = sorted(secrets, key=len, reverse=True)

    def format(self, record: logging.LogRecord) -> str:
        text = urls.redact(record.getMessage().partition("\n")[0])
        for secret in self._secrets:
            text = text.replace(secret, "[token]")
        if record.exc_info and (error := record.exc_info[1]) is not None:
            text += f": {type(error).__name__}{_origin(error)}"
        line = f"{self.formatTime(record)} {record.levelname.lower()} {text}"
        return "".join(c if c.isprintable() else "?" for c in line)


def _origin(error: BaseException) -> str:
    place, step = "", error.__traceback__
    while step is not None:
        if (module := step.tb_frame.f_globals.get("__name__", "")).startswith("skitter"):
            place = f" in {module}:{step.tb_lineno}"
        step = step.tb_next
    return place


def log_to_standard_error(secrets: Iterable[str]) -> None:
    """Most of the engine's warnings are about callers' pages, and not for the operator."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Discreet(secrets))
    handler.addFilter(
        lambda record: (
            record.levelno >= logging.ERROR
            or record.name == logger.name
            or record.module == "postgres"  # An outage and its end.
        )
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logger.setLevel(logging.INFO)
