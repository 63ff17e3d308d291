"""Imports of optional dependencies."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from skitter.errors import MissingExtraError


def install_command(extra: str, python: str) -> str:
    """It names the extra's own packages, so it works wherever skitter itself came from."""
    from importlib.metadata import distribution

    skitter = distribution("skitter")
    packages = " ".join(
        f'"{requirement.partition(";")[0].strip()}"'
        for requirement in skitter.requires or ()
        if requirement.replace('"', "'").endswith(f"extra == '{extra}'")
    )
    python = f'"{python}"' if " " in python else python
    if (skitter.read_text("INSTALLER") or "").strip() == "uv":  # Its environments have no pip.
        return f"uv pip install --python {python} {packages}"
    return f"{python} -m pip install {packages}"


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        command = install_command(extra, sys.executable)
        raise MissingExtraError(f"{purpose} needs the {extra!r} extra: run {command}") from error
