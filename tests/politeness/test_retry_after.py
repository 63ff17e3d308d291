import pytest
from hypothesis import given
from hypothesis import strategies as st

from skitter.politeness import parse_retry_after

NOW = 784111777.0  # Sun, 06 Nov 1994 08:49:37 GMT


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("120", 120),
        (" 0 ", 0),
        ("1.5", 1.5),
        ("5, 30,7", 30),
        ("9" * 5000, 365 * 86400),
        ("Sun, 06 Nov 1994 08:50:07 GMT", 30),
        ("Sunday, 06-Nov-94 08:50:07 GMT", 30),
        ("Sun Nov  6 08:50:07 1994", 30),
        ("Sun, 06 Nov 1994 09:50:07 +0100", 30),
        ("Sun, 06 Nov 1994 08:00:00 GMT", 0),
        *[(bad, None) for bad in (None, "", "-5", "nan", "inf", "soon", "٣")],
        ("Sun, 31 Nov 1994 08:50:07 GMT", None),
        ("Sun, 06 Nov 99999999999999999999 08:50:07 GMT", None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_values(value, seconds):
    assert parse_retry_after(value, NOW) == seconds


@given(st.lists(st.sampled_from(["Sun,", "06", "Nov", "1994", "8:50", "+9999", "-", ",", "1.2.3"])))
def test_no_header_raises_or_gives_a_negative_wait(words):
    assert (parse_retry_after(" ".join(words), NOW) or 0) >= 0
