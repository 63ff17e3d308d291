"""Matching URLs against globs, regular expressions and predicates."""

import inspect
import re
from collections.abc import Callable, Iterable
from urllib.parse import unquote

from skitter import urls

UrlTest = Callable[[str], object]
#: A glob, a regular expression that is searched for in the whole URL, or a predicate.
Pattern = str | re.Pattern[str] | UrlTest
Patterns = Pattern | Iterable[Pattern] | None

#: What the bytes of a command's argument become if they are not text.
_UNDECODED = re.compile(r"[\ud800-\udfff]")


def as_patterns(name: str, given: Patterns) -> tuple[Pattern, ...]:
    if given is None:
        return ()
    is_one = isinstance(given, str | re.Pattern) or not isinstance(given, Iterable)
    patterns = (given,) if is_one else tuple(given)  # type: ignore[arg-type]
    for pattern in patterns:
        is_glob = isinstance(pattern, str) and pattern and not _UNDECODED.search(pattern)
        is_regex = isinstance(pattern, re.Pattern) and isinstance(pattern.pattern, str)
        if not (is_glob or is_regex or callable(pattern)):
            raise ValueError(f"{name}: {pattern!r} is not a glob, regular expression or function")
        if callable(pattern) and inspect.iscoroutinefunction(pattern):  # It would match every URL.
            raise TypeError(f"{name}: {pattern!r} must be a plain function, not an async one")
    return patterns  # type: ignore[return-value]


def describe(pattern: Pattern) -> str:
    """The same text for the same pattern in every process."""
    if isinstance(pattern, str):
        return pattern
    if isinstance(pattern, re.Pattern):
        return f"re:{pattern.flags}:{pattern.pattern}"
    return getattr(pattern, "__qualname__", type(pattern).__qualname__)


def compile_pattern(pattern: Pattern) -> UrlTest:
    if isinstance(pattern, re.Pattern):
        return pattern.search
    if not isinstance(pattern, str):
        return pattern
    matches = glob_to_regex(unquote(pattern)).fullmatch
    if "/" in pattern and not pattern.startswith("/"):
        return lambda url: matches(unquote(url))
    with_query, last_segment = "?" in pattern, "/" not in pattern

    def test(url: str) -> object:
        path, mark, query = urls.target(url).partition("?")
        if last_segment:
            path = path.rpartition("/")[2]
        return matches(unquote(path + mark + query if with_query else path))

    return test


def glob_to_regex(glob: str) -> re.Pattern[str]:
    """`*` stops at "/", `**` does not, and "/**/" also matches a lone "/".

    Each piece is matched at its first possible place and never tried again, which is always safe
    and keeps a glob of many stars from taking exponential time.
    """
    chunks = re.split(r"\*{2,}", re.sub(r"(/\*{2,})+(?=/)", "/**", glob))
    regex = ""
    for number, chunk in enumerate(chunks):
        is_last = number == len(chunks) - 1
        spans_folders = not is_last and chunk.endswith("/") and chunks[number + 1].startswith("/")
        pieces = [re.escape(piece) for piece in (chunk[:-1] if spans_folders else chunk).split("*")]
        pieces[-1] += r"\Z" if is_last else "(?=/)" if spans_folders else ""
        body = pieces[0] + "".join(f"(?>[^/]*?{piece})" for piece in pieces[1:])
        if not number:
            regex += body
        elif len(pieces) > 1 and "/" not in pieces[0]:  # One try in each segment is enough.
            regex += f"(?>(?:[^/]*+/)*?(?>[^/]*?{pieces[0]}){body.removeprefix(pieces[0])})"
        else:
            regex += f"(?>.*?{body})"
    return re.compile(regex, re.DOTALL)
