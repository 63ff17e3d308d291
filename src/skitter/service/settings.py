"""What the operator decides: who may call, where they may reach, and how much they may ask."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields

from skitter import urls
from skitter.checks import check_count, check_number

OPERATOR = "operator"
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_TOKEN = re.compile(r"[!-~]+")


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Durations are seconds. None of these can be switched off."""

    rate: float = 500
    daily_pages: int = 1_000_000
    jobs_per_caller: int = 20
    result_bytes: int = 8 << 30
    artifact_bytes: int = 512 << 20
    max_requests: int = 512
    max_jobs: int = 200
    max_body_bytes: int = 2 << 20
    max_page_bytes: int = 32 << 20
    max_pages: int = 100_000
    max_depth: int = 100
    max_timeout: float = 300
    job_timeout: float = 86_400
    keep_results: float = 86_400
    drain_timeout: float = 25

    def __post_init__(self) -> None:
        for limit in fields(self):
            if (value := getattr(self, limit.name)) is None:
                raise TypeError(f"{limit.name} must be a number, not None")
            if limit.type is int:
                check_count(limit.name, value)
            else:
                check_number(limit.name, value, most=1e9)


@dataclass(frozen=True, kw_only=True)
class Settings:
    #: By caller's name. The caller named `OPERATOR` may also monitor the service.
    tokens: Mapping[str, str] = field(repr=False)
    limits: Limits = field(default_factory=Limits)
    allow_networks: Sequence[str] = ()
    #: Where callers reach the service, if that is not what their Host header says.
    public_url: str | None = None
    max_concurrency: int | None = None
    max_per_host: int = 8
    cache_bytes: int = 1 << 30

    def __post_init__(self) -> None:
        for name, token in self.tokens.items():
            if not _NAME.fullmatch(name):
                raise ValueError("a caller's name must be 1 to 64 letters, digits, ., _ or -")
            if not _TOKEN.fullmatch(token):
                raise ValueError(f"the token of {name} must be printable ASCII without spaces")
        if len(set(self.tokens.values())) < len(self.tokens):
            raise ValueError("two callers have the same token")
        if self.public_url is not None:
            object.__setattr__(self, "public_url", urls.normalise(self.public_url).rstrip("/"))


def parse_callers(text: str) -> dict[str, str]:
    """Read `name=token` pairs that commas or white space separate."""
    tokens: dict[str, str] = {}
    for pair in text.replace(",", " ").split():
        name, _, token = pair.partition("=")
        if not token:
            raise ValueError("SKITTER_CALLERS must look like name=token,name=token")
        if name in tokens or name == OPERATOR:
            raise ValueError(f"SKITTER_CALLERS cannot use a name twice, or the name {OPERATOR}")
        tokens[name] = token
    return tokens
