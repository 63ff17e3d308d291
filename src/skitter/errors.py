"""Every error that skitter raises on purpose."""


class SkitterError(Exception):
    """The base of skitter's errors. The message is one line that names the cause."""


class InvalidUrlError(SkitterError, ValueError):
    """Text that is not an http or https URL."""


class MissingExtraError(SkitterError, ImportError):
    """An optional dependency is not installed."""


class StorageError(SkitterError):
    """Storage cannot be opened, read or written."""


class CrawlInUseError(StorageError):
    """Another live run owns this crawl."""


class OutputError(SkitterError):
    """An export cannot be written."""


class MemoryPressureError(SkitterError):
    """Memory stayed too full to start any work. The run is saved and can be resumed."""


class RequestError(SkitterError):
    """One request failed.

    `cause` is a short label without URLs, such as "timeout" or "HTTP 404". Failures are grouped
    by it.
    """

    #: True for trouble that may pass, even though this request is not retried for it.
    is_temporary = False

    def __init__(
        self,
        message: str,
        *,
        cause: str = "error",
        retryable: bool = True,
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.cause = cause
        self.retryable = retryable
        self.status = status
        self.retry_after = retry_after


class FetchError(RequestError):
    """No usable response arrived."""


class BlockedError(FetchError):
    """The site answered with a challenge or a block page instead of content."""

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message, cause="blocked", retryable=False, status=status)


class NonRetryableError(RequestError):
    """Raise this in a handler to fail the request at once."""

    def __init__(self, message: str = "", *, cause: str = "not retryable") -> None:
        super().__init__(message, cause=cause, retryable=False)


class ContentError(NonRetryableError):
    """A body cannot be read as what it claims to be, such as a damaged PDF."""

    def __init__(self, message: str, *, cause: str = "unreadable content") -> None:
        super().__init__(message, cause=cause)


class RequestValidationError(NonRetryableError, ValueError):
    """User data does not fit its route's schema."""

    def __init__(self, label: str | None, field: str | None, problem: str) -> None:
        route = "the default route" if label is None else f"route {label!r}"
        where = f"field {field!r}" if field else "user data"
        super().__init__(f"{route}, {where}: {problem}", cause="invalid user data")
        self.label = label
        self.field = field
