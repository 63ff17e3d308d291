"""The bodies that callers send, in the shapes of Firecrawl's v2 API.

These hold data alone. No field can name a class, a path, a script or a proxy, and a field that
is not here is refused, so nothing has to be filtered out later.
"""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from skitter import urls
from skitter.content.nodes import check_css
from skitter.request import check_headers
from skitter.routing.scope import LONGEST_URL

_MOST_HEADER_BYTES = 16_384
_MOST_SELECTOR_STEPS, _MOST_SELECTOR_TEXT = 50, 2000
_SELECTOR_STEP = re.compile(r"[\s>+~,]+|:")
_RESERVED_HEADERS = frozenset(
    (
        *("host", "content-length", "transfer-encoding", "connection", "keep-alive", "upgrade"),
        *("te", "trailer", "expect", "http2-settings", "via", "forwarded", "x-real-ip"),
    )
)


def check_url(text: str) -> str:
    if len(urls.from_user(text)) > LONGEST_URL:
        raise ValueError(f"a URL can have at most {LONGEST_URL} characters")
    return text.strip()


def _check_headers(headers: dict[str, str]) -> dict[str, str]:
    if sum(len(name) + len(value) for name, value in headers.items()) > _MOST_HEADER_BYTES:
        raise ValueError(f"headers can have at most {_MOST_HEADER_BYTES} characters in all")
    check_headers(headers)
    for name in map(str.lower, headers):
        if name in _RESERVED_HEADERS or name.startswith(("proxy-", "x-forwarded-")):
            raise ValueError(f"the header {name} cannot be set")
    return {name.lower(): value for name, value in headers.items()}


def _check_tags(selectors: list[str]) -> list[str]:
    """These run in the service's own process. Each step of a selector is a pass over the page."""
    steps = sum(len(_SELECTOR_STEP.findall(each.strip())) for each in selectors)
    if steps > _MOST_SELECTOR_STEPS:
        most = _MOST_SELECTOR_STEPS
        raise ValueError(f"together these can have {most} combinators, commas and pseudo-classes")
    if sum(map(len, selectors)) > _MOST_SELECTOR_TEXT:
        raise ValueError(f"together these can have {_MOST_SELECTOR_TEXT} characters")
    for number, selector in enumerate(selectors):
        check_css(f"entry {number}", selector)
    return selectors


def _only(*accepted: object) -> AfterValidator:
    """For a field that clients send unasked, and whose other values ask for what we lack."""

    def check(value: object) -> object:
        if value not in accepted:
            raise ValueError("this value is not supported")
        return value

    return AfterValidator(check)


def _one_of(what: str, *known: str) -> BeforeValidator:
    def check(value: object) -> object:
        value = {"type": value} if isinstance(value, str) else value
        if isinstance(value, dict) and (kind := value.get("type")) not in known:
            named = f"the {what} {kind[:40]!r}" if isinstance(kind, str) else f"this {what}"
            raise ValueError(f"{named} is not supported: choose from {', '.join(known)}")
        return value

    return BeforeValidator(check)


Url = Annotated[str, Field(examples=["https://example.com"]), AfterValidator(check_url)]
Headers = Annotated[dict[str, str], Field(max_length=50), AfterValidator(_check_headers)]
Selector = Annotated[str, Field(min_length=1, max_length=500)]
Tags = Annotated[list[Selector], Field(max_length=100), AfterValidator(_check_tags)]
Patterns = Annotated[list[Annotated[str, Field(max_length=1000)]], Field(max_length=100)]
Count = Annotated[int, Field(ge=1, le=2**53)]
Amount = Annotated[int, Field(ge=0, le=2**53)]
Off = Annotated[bool, _only(False)]
SitemapUse = Literal["include", "skip", "only"]


class Body(BaseModel):
    model_config = ConfigDict(
        extra="forbid", alias_generator=to_camel, str_max_length=16_384, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        if isinstance(given, dict) and None in given.values():
            return {name: value for name, value in given.items() if value is not None}
        return given


class TextFormat(Body):
    type: Literal["markdown", "html", "rawHtml", "links", "images"]


class Screenshot(Body):
    type: Literal["screenshot"]
    full_page: bool = False
    quality: int = Field(default=100, description="No effect: screenshots are PNG.")


class Wait(Body):
    type: Literal["wait"]
    milliseconds: Amount | None = None
    selector: Selector | None = None


class Click(Body):
    type: Literal["click"]
    selector: Selector
    all: Off = False


class Write(Body):
    type: Literal["write"]
    text: str = Field(max_length=2000)
    selector: Selector | None = None


class Press(Body):
    type: Literal["press"]
    key: str = Field(min_length=1, max_length=50)


class Scroll(Body):
    type: Literal["scroll"]
    direction: Literal["down", "up"] = "down"
    selector: Selector | None = None


class Pdf(Body):
    type: Literal["pdf"]
    format: Annotated[str, _only("Letter")] = "Letter"
    landscape: Off = False
    scale: Annotated[float, _only(1)] = 1


class PdfParser(Body):
    type: Literal["pdf"]
    mode: Annotated[str, _only("auto", "fast")] = "auto"


Format = Annotated[
    Annotated[TextFormat | Screenshot, Field(discriminator="type")],
    _one_of("format", "markdown", "html", "rawHtml", "links", "images", "screenshot"),
]
Action = Annotated[
    Annotated[
        Wait | Click | Write | Press | Scroll | Screenshot | Pdf, Field(discriminator="type")
    ],
    _one_of("action", "wait", "click", "write", "press", "scroll", "screenshot", "pdf"),
]


class Location(Body):
    country: str | None = Field(default=None, description="No effect, and results say so.")
    languages: list[Annotated[str, Field(pattern=r"^[A-Za-z0-9-]{1,35}$")]] = Field(
        default_factory=list, max_length=20, description="Sent as Accept-Language."
    )


class Call(Body):
    origin: str | None = Field(default=None, description="The client's name. No effect.")
    integration: str | None = Field(default=None, description="No effect.")


class ScrapeOptions(Call):
    formats: list[Format] = Field(
        default_factory=list, max_length=10, description="Objects or names. Default: markdown."
    )
    only_main_content: bool = True
    include_tags: Tags = Field(default_factory=list)
    exclude_tags: Tags = Field(default_factory=list)
    headers: Headers = Field(default_factory=dict)
    timeout: Count | None = Field(default=None, description="Milliseconds.")
    wait_for: Amount = Field(default=0, description="Milliseconds to wait in a browser.")
    actions: list[Action] = Field(default_factory=list, max_length=50)
    max_age: Amount | None = Field(
        default=None, description="Milliseconds. Only shortens freshness."
    )
    store_in_cache: bool = True
    location: Location | None = None
    parsers: list[Annotated[PdfParser, _one_of("parser", "pdf")]] = Field(
        default_factory=list, max_length=5, description="No effect: PDFs are always read."
    )
    skip_tls_verification: bool = Field(
        default=False, description="No effect: TLS is always verified."
    )
    remove_base64_images: bool = Field(
        default=True, description="No effect: they are always removed."
    )
    block_ads: bool = Field(default=True, description="No effect.")
    fast_mode: bool = Field(default=False, description="No effect.")
    proxy: Annotated[str, _only("basic", "auto")] = "auto"
    mobile: Off = False
    lockdown: Off = False
    zero_data_retention: Off = False


class Scrape(ScrapeOptions):
    url: Url


class Webhook(Body):
    url: Url
    headers: Headers = Field(default_factory=dict)
    metadata: dict[str, str | int | float | bool | None] = Field(
        default_factory=dict, max_length=50
    )
    events: list[Literal["started", "page", "completed", "failed"]] = Field(
        ["started", "page", "completed", "failed"], max_length=10
    )


WebhookOrUrl = Annotated[
    Webhook, BeforeValidator(lambda given: {"url": given} if isinstance(given, str) else given)
]


class Batch(ScrapeOptions):
    urls: list[str] = Field(min_length=1)
    ignore_invalid_urls: bool = Field(default=True, alias="ignoreInvalidURLs")
    max_concurrency: Count | None = None
    webhook: WebhookOrUrl | None = None


class Crawl(Call):
    url: Url
    limit: Count | None = None
    max_discovery_depth: Amount | None = None
    include_paths: Patterns = Field(default_factory=list, description="RE2 expressions.")
    exclude_paths: Patterns = Field(default_factory=list, description="RE2 expressions.")
    regex_on_full_url: bool = Field(default=False, alias="regexOnFullURL")
    sitemap: SitemapUse = "include"
    ignore_query_parameters: bool = False
    crawl_entire_domain: bool = False
    allow_subdomains: bool = False
    allow_external_links: bool = False
    delay: float = Field(default=0, ge=0, description="Seconds between requests.")
    max_concurrency: Count | None = None
    scrape_options: ScrapeOptions = Field(default_factory=ScrapeOptions)
    webhook: WebhookOrUrl | None = None
    deduplicate_similar_urls: bool = Field(
        True, alias="deduplicateSimilarURLs", description="No effect."
    )
    prompt: Annotated[str, _only("")] = ""
    ignore_robots_txt: Off = False
    zero_data_retention: Off = False


class Map(Call):
    url: Url
    search: str = Field(default="", max_length=500)
    limit: Count | None = None
    sitemap: SitemapUse = "include"
    include_subdomains: bool = True
    ignore_query_parameters: bool = True
    timeout: Count | None = Field(default=None, description="Milliseconds.")
    location: Location | None = None
    ignore_cache: bool = Field(default=False, description="No effect: a map is never cached.")
