import pytest
from hypothesis import given
from hypothesis import strategies as st

from skitter.fetching.browser.settling import Probe, Settling

FULL = {"text": 2000, "content": 2000}


def seconds_waited(probe_at, pending=False, lenient=False):
    settling, now = Settling(2, 0, lenient=lenient), 0
    while now < 60 and (pause := settling.pause(probe_at(now), 0, pending, now)) is not None:
        assert pause > 0
        now += pause
    return min(now, 60)


@pytest.mark.parametrize(
    ("fields", "pending", "seconds"),
    [
        (FULL, False, 0),
        (FULL | {"next_timer": 30}, False, 0),
        (FULL | {"next_timer": 0.1}, False, 2),
        (FULL, True, 5),
        ({"text": 100, "content": 100, "next_timer": 0.1}, False, 4),
        ({"text": 5, "content": 5}, False, 0),
        ({}, False, 0.5),
        ({"next_timer": 0.1}, False, 10),
        ({"placeholder": True, "content": 300}, True, 60),
        (FULL | {"state": "loading"}, False, 60),
    ],
)
def test_the_wait_fits_what_is_pending(fields, pending, seconds):
    assert seconds_waited(lambda now: Probe(**fields), pending) == pytest.approx(seconds, abs=0.26)


def test_an_empty_frame_is_not_waited_for():
    assert seconds_waited(lambda now: Probe(), lenient=True) < 0.1


@given(
    growth=st.integers(0, 1000),
    next_timer=st.none() | st.floats(0, 100),
    restless=st.booleans(),
    channels=st.integers(0, 2),
    pending=st.booleans(),
    content=st.integers(0, 3000),
)
def test_every_wait_ends_unless_an_empty_page_has_a_request_open(
    growth, next_timer, restless, channels, pending, content
):
    def probe_at(now):
        return Probe(
            text=content + int(growth * now),
            content=content,
            signals=int(now * 1000) if restless else 0,
            next_timer=next_timer,
            channels=channels,
        )

    assert (seconds_waited(probe_at, pending) < 10.3) == (content >= 40 or not pending)
