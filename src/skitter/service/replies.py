"""The shapes of the answers, for the OpenAPI description. Answers are written as plain JSON."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

Status = Literal["scraping", "completed", "failed", "cancelled"]


class Refused(TypedDict):
    success: Literal[False]
    code: str
    error: str


class Document(TypedDict):
    markdown: NotRequired[str]
    html: NotRequired[str]
    rawHtml: NotRequired[str]
    links: NotRequired[list[str]]
    images: NotRequired[list[str]]
    screenshot: NotRequired[str]
    actions: NotRequired[dict[str, list[str]]]
    warning: NotRequired[str]
    metadata: dict[str, str | int]


class Scraped(TypedDict):
    success: Literal[True]
    data: Document


class Link(TypedDict):
    url: str
    title: NotRequired[str]
    description: NotRequired[str]


class Mapped(TypedDict):
    success: Literal[True]
    links: list[Link]
    warning: NotRequired[str]


class Started(TypedDict):
    success: Literal[True]
    id: str
    url: str
    invalidURLs: NotRequired[list[str]]


class Progress(TypedDict):
    success: Literal[True]
    status: Status
    completed: int
    total: int
    creditsUsed: int
    expiresAt: str
    next: NotRequired[str]
    warning: NotRequired[str]
    error: NotRequired[str]


class Results(Progress):
    data: list[Document]


class PageError(TypedDict):
    id: str
    url: str
    code: str
    error: str


class Errors(TypedDict):
    success: Literal[True]
    errors: list[PageError]
    robotsBlocked: list[str]
    next: NotRequired[str]


class Cancelled(TypedDict):
    success: Literal[True]
    status: Literal["cancelled"]


class Credits(TypedDict):
    remainingCredits: int
    planCredits: int
    billingPeriodStart: str
    billingPeriodEnd: str


class CreditUsage(TypedDict):
    success: Literal[True]
    data: Credits
