import math
import random
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skitter.politeness import (
    ABANDONED,
    ANSWERED,
    FAILED,
    THROTTLED,
    UNAVAILABLE,
    Politeness,
    outcome_of,
)
from tests.politeness.simulation import crawl


def new_pace(**options):
    return Politeness(**options).host("example.com:443", 0.0)


def request(pace, now, outcome, url=None, retry_after=None):
    """Start as soon as allowed, finish 10 ms later, and return that time."""
    now = max(now, pace.ready_at())
    pace.start(now)
    pace.finish(now, now + 0.01, outcome, retry_after, url)
    return now + 0.01


def test_outcomes_of_statuses():
    statuses = [200, 304, 404, 429, 500, 503]
    outcomes = [ANSWERED, ANSWERED, ANSWERED, THROTTLED, FAILED, UNAVAILABLE]
    assert [outcome_of(status) for status in statuses] == outcomes


def test_eight_start_at_once_by_default():
    pace = new_pace()
    for _ in range(8):
        assert pace.ready_at() <= 5
        pace.start(5)
    assert pace.ready_at() == math.inf
    pace.finish(5, 6, ANSWERED)
    assert pace.ready_at() <= 6
    assert (pace.active, pace.latency, pace.last_answer, pace.interval) == (7, 1, 6, 0)


def test_jitter_is_added_to_the_delay():
    starts = crawl(lambda *_: (200, 0.01, None), 100, delay=1, jitter=0.5).starts
    gaps = [later - earlier for earlier, later in pairwise(starts)]
    assert 1 <= min(gaps) < 1.1
    assert 1.4 < max(gaps) < 1.51


def test_retry_after_is_never_cut_short():
    pace = new_pace()
    for _ in range(3):
        pace.start(0)
    pace.finish(0, 1, THROTTLED, 500)
    pace.finish(0, 2, THROTTLED, 1)
    pace.finish(0, 3, ANSWERED)
    pace.pause(4)
    assert pace.ready_at() == 501


def test_back_off_grows_exponentially_with_jitter_up_to_a_minute():
    pace, now, waits = new_pace(), 0, []
    for _ in range(45):
        now = request(pace, now, THROTTLED, "a")
        waits.append(pace.ready_at() - now)
    assert all(1 <= wait / (0.5 * 1.15**n) <= 1.2 for n, wait in enumerate(waits[1:33]))
    assert all(50 <= wait <= 60 for wait in waits[35:])
    assert len(set(waits)) == 45


def test_refusals_of_one_flight_back_off_once_and_one_request_probes():
    pace = new_pace()
    for _ in range(8):
        pace.start(0)
    for _ in range(8):
        pace.finish(0, 1, THROTTLED)
    assert 1.5 <= pace.ready_at() <= 1.6
    pace.start(3)
    assert (pace.limit, pace.ready_at()) == (1, math.inf)
    pace.finish(3, 3.1, ANSWERED)
    assert pace.limit == 8


def test_abandoned_requests_teach_nothing():
    pace = new_pace()
    for _ in range(50):
        request(pace, 0, ABANDONED)
    assert (pace.active, pace.limit, pace.latency, pace.ready_at()) == (0, 8, None, 0)
    assert pace.last_answer == -math.inf


def test_a_host_stalls_when_it_has_only_refused_and_recovers_with_an_answer():
    pace = new_pace(stall_timeout=100)
    assert not pace.stalled(1e6)
    now = request(pace, 0, THROTTLED, retry_after=3600)
    assert pace.stalls_at == now + 100
    assert not pace.stalled(now + 99)
    assert pace.stalled(now + 100)
    assert pace.stalled(now + 3599)
    assert not pace.stalled(request(pace, now, ANSWERED))


def test_time_without_requests_is_no_stall():
    pace = new_pace()
    request(pace, 0, THROTTLED)
    assert not pace.stalled(5000)
    assert not pace.stalled(request(pace, 5000, THROTTLED))


@pytest.mark.parametrize(
    "latency",
    [
        lambda url: random.uniform(0.001, 0.05),
        lambda url: 0.001 if url < 500 else 0.08,
        lambda url: random.lognormvariate(-1.5, 1),
        lambda url: 3.0 if url % 10 == 0 else 0.01,
        lambda url: 0.6 if 500 <= url < 508 else 0.01,
    ],
    ids=["busy loop", "loop gets busy", "long tail", "some slow pages", "one freeze"],
)
def test_noise_does_not_shrink_the_limit(latency):
    assert min(crawl(lambda url, *_: (200, latency(url), None), 2000).limits) == 8


def test_the_limit_shrinks_while_our_load_slows_the_host_and_recovers():
    def server(url, now, active):
        return 200, 0.02 * active**2 if url < 500 else 0.02, None

    limits = crawl(server, 700, alone=1).limits
    assert max(limits[100:500]) <= 4
    assert limits[-1] == 8


def test_pages_that_are_slow_whatever_we_do_get_the_limit_back():
    limits = crawl(lambda url, *_: (200, 0.01 if url < 100 else 1.0, None), 400).limits
    assert min(limits) == 4
    assert set(limits[150:]) == {8}


def test_quick_answers_that_are_not_pages_do_not_set_the_usual_latency():
    pace = new_pace()
    for now in range(2):
        pace.start(now)
        pace.finish(now, now + 0.001, ANSWERED, is_page=False)
    for now in range(2, 100):
        pace.start(now)
        pace.finish(now, now + 1, ANSWERED)
        assert pace.limit == 8


def test_errors_shrink_the_limit_and_it_recovers():
    limits = crawl(lambda url, now, _: (500 if now < 1003 else 200, 0.05, None), 300).limits
    assert (min(limits), limits[-1]) == (1, 8)


def test_a_few_errors_do_not():
    limits = crawl(lambda url, *_: (500 if url == 50 else 200, 0.05, None), 300).limits
    assert min(limits) == 8


EVENTS = st.tuples(
    st.floats(0, 3),
    st.sampled_from([None, ANSWERED, ANSWERED, FAILED, THROTTLED, UNAVAILABLE, ABANDONED]),
    st.sampled_from([None, None, None, 0.0, 2.5]),
    st.sampled_from([None, "a", "b", "c"]),
)


@given(
    st.integers(1, 8),
    st.sampled_from([0.0, 0.25]),
    st.sampled_from([0.0, 0.5]),
    st.none() | st.integers(0, 4),
    st.lists(EVENTS, min_size=30, max_size=80),
)
def test_limit_spacing_and_pauses_always_hold(ceiling, delay, jitter, share, events):
    pace = new_pace(max_per_host=ceiling, delay=delay, jitter=jitter)
    pace.share = share
    now, last_start, promised, flying = 0.0, -math.inf, 0.0, []
    for step, outcome, retry_after, url in events:
        now += step
        if outcome and flying:
            pace.finish(flying.pop(0), now, outcome, retry_after, url)
            promised = max(promised, now + (retry_after or 0))
        while pace.ready_at() <= now:
            assert now >= max(promised, last_start + delay, last_start + pace.interval)
            pace.start(now)
            flying.append(last_start := now)
            assert pace.active == len(flying) <= pace.limit <= ceiling
            assert share is None or len(flying) <= share
        if not flying and share != 0:
            assert pace.ready_at() <= now + 60.001
