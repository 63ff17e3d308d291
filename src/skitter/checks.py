"""Checks of options, so that a bad one raises where it is passed."""

import math
from collections.abc import Collection


def check_count(name: str, value: int | None, *, least: int = 1, required: bool = False) -> None:
    """Require a whole number of at least `least`. None passes unless a value is `required`."""
    if value is None and not required:
        return
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")


def check_number(
    name: str,
    value: float | None,
    *,
    zero: bool = False,
    most: float = math.inf,
    required: bool = False,
) -> None:
    """Require a finite number above 0 (or 0 itself, with `zero`) and up to `most`.

    None passes unless a value is `required`.
    """
    if value is None and not required:
        return
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not math.isfinite(value) or value < 0 or (value == 0 and not zero) or value > most:
        bounds = "0 or more" if zero else "above 0"
        if most != math.inf:
            bounds += f" and at most {most:g}"
        raise ValueError(f"{name} must be a finite number, {bounds}, not {value}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
