"""Every way of saying no to a caller. Only text that passes through here reaches one."""

import logging
import math
from typing import Any

from pydantic_core import ErrorDetails

from skitter import urls
from skitter.errors import RequestError, StorageError

logger = logging.getLogger("skitter.service")

ROBOTS = "robots.txt"
INTERNAL = "internal error"
_STATUSES = {
    "forbidden address": 403,
    ROBOTS: 403,
    "timeout": 408,
    "host paused": 429,
    "invalid request": 400,
    "invalid selector": 400,
    "invalid action": 400,
}
_SHOWN_PROBLEMS = 3


class Refusal(Exception):
    def __init__(
        self, status: int, code: str, message: str, retry_after: float | None = None
    ) -> None:
        super().__init__("".join(c if c.isprintable() else "?" for c in urls.redact(message)))
        self.status = status
        self.code = code
        self.retry_after = retry_after

    @property
    def body(self) -> dict[str, Any]:
        return {"success": False, "code": self.code, "error": str(self)}

    @property
    def headers(self) -> dict[str, str]:
        if self.retry_after is not None:
            return {"retry-after": str(max(1, math.ceil(self.retry_after)))}
        return {"www-authenticate": "Bearer"} if self.status == 401 else {}


def bad_field(name: str, problem: object) -> Refusal:
    return Refusal(400, "BAD_REQUEST", f"{name}: {problem}")


def not_found(what: str) -> Refusal:
    """Also the answer for what belongs to another caller."""
    return Refusal(404, "NOT_FOUND", f"there is no such {what}")


def invalid(problems: list[ErrorDetails]) -> Refusal:
    """Names the fields that a schema rejects, and never repeats their values."""
    lines = []
    for problem in problems[:_SHOWN_PROBLEMS]:
        name = ".".join(str(part)[:60] for part in problem["loc"]) or "body"
        said = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            said = "this field is not supported"
        elif problem["type"] == "json_invalid" or isinstance(problem.get("input"), bytes):
            name, said = "body", "must be valid JSON, sent with Content-Type: application/json"
        lines.append(f"{name}: {said[:300]}")
    return Refusal(400, "BAD_REQUEST", "; ".join(lines))


def fit_to_tell(cause: str, message: str) -> tuple[str, str]:
    """The engine names a stray exception by its class, and its text could say anything."""
    if cause.endswith(("Error", "Exception")):
        return INTERNAL, "the page could not be fetched or read"
    return cause, urls.redact(message)


def code_of(cause: str) -> str:
    return cause.upper().replace(" ", "_").replace(".", "_")


def page_failed(error: RequestError) -> Refusal:
    """A site's failure is not the service's, so it is no 5xx, which clients would retry."""
    cause, message = fit_to_tell(error.cause, str(error))
    return Refusal(_STATUSES.get(cause, 424), code_of(cause), message, error.retry_after)


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    logger.error("a request failed", exc_info=error)
    if isinstance(error, StorageError):
        return Refusal(503, "STORAGE_UNAVAILABLE", "the service cannot use its storage", 5)
    return Refusal(500, "INTERNAL_ERROR", "the service failed")
