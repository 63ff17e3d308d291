"""What a host allows and how fast. Nothing here does I/O or reads a clock."""

from skitter.politeness.hosts import Politeness
from skitter.politeness.pace import (
    ABANDONED,
    ANSWERED,
    FAILED,
    THROTTLED,
    UNAVAILABLE,
    HostPace,
    Outcome,
    outcome_of,
)
from skitter.politeness.retry_after import parse_retry_after
from skitter.politeness.robots import RobotsRules
from skitter.politeness.sitemaps import SitemapParser

__all__ = [
    "ABANDONED",
    "ANSWERED",
    "FAILED",
    "THROTTLED",
    "UNAVAILABLE",
    "HostPace",
    "Outcome",
    "Politeness",
    "RobotsRules",
    "SitemapParser",
    "outcome_of",
    "parse_retry_after",
]
