"""Checks of the options that may not be None."""

from skitter.checks import check_count, check_number


def check_positive(**options: float) -> None:
    for name, value in options.items():
        _check_given(name, value)
        check_number(name, value)


def check_ratio(name: str, value: float, *, zero: bool = False) -> None:
    _check_given(name, value)
    check_number(name, value, zero=zero, most=1)


def check_whole(name: str, value: int, *, least: int = 1) -> None:
    _check_given(name, value)
    check_count(name, value, least=least)


def check_bounds(least: int, most: int) -> None:
    check_whole("min_concurrency", least)
    check_whole("max_concurrency", most)
    if least > most:
        raise ValueError(f"min_concurrency ({least}) must not exceed max_concurrency ({most})")


def _check_given(name: str, value: object) -> None:
    if value is None:
        raise TypeError(f"{name} must be a number, not None")
