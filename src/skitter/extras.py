"""Imports of optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from skitter.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs the {extra!r} extra: "
            f'run pip install ".[{extra}]" in your clone of skitter'
        ) from error
