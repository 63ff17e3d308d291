import itertools
import random
from statistics import median

import pytest

from tests.politeness.simulation import LIMITERS, FixedWindow, TokenBucket, crawl, limited


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("retry_after", [False, True])
@pytest.mark.parametrize("latency", [0.001, 0.02, 0.1, 0.2])
@pytest.mark.parametrize("kind", LIMITERS)
def test_twenty_a_second_is_learned(kind, latency, retry_after, status):
    def run(seed):
        server = limited(LIMITERS[kind](20), latency, retry_after=retry_after, status=status)
        return crawl(server, 300, seed=seed, alone=3 * (seed % 2))

    # Far away, more requests are on their way when a refusal arrives, and each pause costs more.
    refusals, slowness = (15, 1.4) if latency < 0.1 else (17, 1.55)
    if kind == "fixed window" and latency >= 0.1:
        refusals = 22  # The opening burst often spans two windows, and so misleads.
    for result in map(run, range(4)):
        assert result.statuses[200] == 300
        assert result.refusals <= refusals
        assert result.seconds <= slowness * 15


@pytest.mark.parametrize("retry_after", [False, True])
@pytest.mark.parametrize("rate", [2, 200])
@pytest.mark.parametrize("kind", LIMITERS)
def test_other_rates_are_learned(kind, rate, retry_after):
    result = crawl(limited(LIMITERS[kind](rate), 0.02, retry_after=retry_after), 40 * rate)
    assert result.refusals <= (35 if (rate, kind) == (200, "fixed window") else 20)
    assert result.seconds <= 1.5 * 40


def test_a_quota_for_each_minute():
    result = crawl(limited(FixedWindow(100 / 60, 60), 0.05, retry_after=True), 1000)
    assert result.refusals <= 30
    assert result.seconds <= 600


@pytest.mark.parametrize(("new_rate", "seconds"), [(2, 600), (100, 50)])
@pytest.mark.parametrize("seed", range(8))
def test_a_limit_that_changes_is_followed(new_rate, seconds, seed):
    bucket = TokenBucket(20, 5)
    behind_bucket = limited(bucket, 0.02)

    def server(url, now, active):
        if url >= 400:
            bucket.rate = new_rate
        return behind_bucket(url, now, active)

    result = crawl(server, 1400, seed=seed)
    assert result.refusals <= 35
    assert result.seconds <= seconds


@pytest.mark.parametrize("broken", [1, 2, 20])
def test_urls_that_always_answer_503_are_given_up_without_slowing_the_rest(broken):
    urls = [17 + 100 * n for n in range(broken)]
    result = crawl(lambda url, *_: (503 if url in urls else 200, 0.05, None), 2000)
    assert sorted(result.given_up) == urls
    assert 4 * broken <= result.refusals <= 4.25 * broken
    assert result.seconds < 1.1 * (2000 + result.refusals) * 0.05 / 8


@pytest.mark.parametrize("retry_after", [None, 1])
def test_a_lone_503_is_over_after_its_retries(retry_after):
    result = crawl(lambda *_: (503, 0.01, retry_after), 1)
    assert (result.given_up, result.refusals) == ([0], 4)
    assert result.starts[-1] < 8


def test_a_url_that_always_answers_429_slows_its_host_once():
    result = crawl(lambda url, *_: (429 if url == 500 else 200, 0.05, None), 5000)
    assert result.statuses[200] == 4999
    assert result.seconds < 5000 * 0.05 / 8 + 4
    assert result.stalled


@pytest.mark.parametrize("broken", [3, 8, 50])
@pytest.mark.parametrize("first", [100, 250])
def test_a_run_of_broken_urls_is_given_up_soon(first, broken):
    urls = range(first, first + broken)
    result = crawl(lambda url, *_: (503 if url in urls else 200, 0.02, None), max(urls.stop, 250))
    assert sorted(result.given_up) == list(urls)
    assert result.ended < 15


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    ("seconds", "first"), [*itertools.product([2, 10, 60], [0, 20, 295]), (300, 20), (300, 295)]
)
def test_an_outage_loses_nothing_and_is_soon_forgotten(seconds, first, status):
    began = []

    def server(url, now, active):
        if url >= first and not began:
            began.append(now)
        return status if began and now < began[0] + seconds else 200, 0.002, None

    result = crawl(server, 300, alone=3 * bool(first))
    assert result.statuses[200] == 300
    assert result.refusals <= min(50, 16 + seconds)
    assert result.ended < 1.2 * seconds + 6


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    ("refused", "retry_after", "seconds"),
    [
        ([5], None, 1),
        ([5], 1, 2),
        (range(6), None, 8),
        ([*range(20, 26), *range(40, 46), *range(200, 206)], None, 18),
    ],
)
def test_a_few_refusals_are_soon_forgotten(refused, retry_after, seconds, status):
    count = itertools.count()

    def server(url, now, active):
        return (status, 0.002, retry_after) if next(count) in refused else (200, 0.002, None)

    result = crawl(server, 300, alone=3)
    assert result.statuses[200] == 300
    assert result.ended < seconds


@pytest.mark.parametrize("status", [429, 503])
def test_a_very_low_limit_is_not_taken_for_broken_urls(status):
    for seed in range(8):
        result = crawl(limited(TokenBucket(0.2, 1), 0.05, status=status), 40, seed=seed)
        assert result.statuses[200] == 40
        assert result.refusals <= 45


def test_uneven_arrivals_at_a_limiter_without_a_burst():
    results = [
        crawl(limited(TokenBucket(20, 1), 0.001, jitter=0.005), 300, seed=seed) for seed in range(9)
    ]
    assert median(result.refusals for result in results) <= 15
    assert median(result.seconds for result in results) <= 1.4 * 15


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_an_overloaded_host_is_not_hammered(workers):
    busy_until = []

    def server(url, now, active):
        busy_until[:] = [end for end in busy_until if end > now]
        if len(busy_until) >= workers:
            return 503, 0.002, None
        busy_until.append(now + random.uniform(0.05, 0.15))
        return 200, busy_until[-1] - now, None

    result = crawl(server, 1000)
    assert result.statuses[200] == 1000
    assert result.refusals < 80


@pytest.mark.parametrize(
    ("status", "retry_after", "served"), [(429, None, 0), (503, 1, 0), (503, None, 1)]
)
def test_a_host_that_only_refuses_stalls_and_no_request_is_given_up(status, retry_after, served):
    def server(url, now, active):
        return (200, 0.05, None) if url < served and now < 1001.01 else (status, 0.05, retry_after)

    result = crawl(server, 5, alone=served)
    assert (result.stalled, result.given_up) == (True, [])
    assert 899 < result.starts[-1] < 961
    assert result.refusals < 60


@pytest.mark.parametrize(("status", "retry_after"), [(429, None), (503, 5)])
def test_a_host_that_asks_us_to_wait_from_the_start_is_waited_for(status, retry_after):
    result = crawl(
        lambda _, now, __: (200, 0.1, None) if now > 1300 else (status, 0.1, retry_after), 300
    )
    assert result.statuses[200] == 300


@pytest.mark.parametrize("urls", [3, 5, 8])
def test_a_few_urls_that_never_gave_more_than_503_fail_after_a_minute(urls):
    result = crawl(lambda *_: (503, 0.05, None), urls)
    assert (sorted(result.given_up), result.stalled) == (list(range(urls)), False)
    assert 60 < result.ended < 90


def test_pages_behind_broken_start_urls_are_reached():
    result = crawl(lambda url, *_: (503 if url < 8 else 200, 0.05, None), 8 + 500)
    assert (result.statuses[200], sorted(result.given_up)) == (500, list(range(8)))


def test_a_long_list_on_a_dead_host_stalls_after_a_minute_and_nothing_is_given_up():
    result = crawl(lambda *_: (503, 0.05, None), 10_000)
    assert (result.stalled, result.given_up) == (True, [])
    assert 60 < result.ended < 80
    assert result.refusals < 50


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("share", [0.02, 0.05, 0.1, 0.2])
def test_slowing_down_is_undone_if_refusals_come_by_chance(status, share):
    def server(url, now, active):
        return status if random.random() < share else 200, 0.05, None

    unhindered = 1000 / (1 - share) * 0.05 / 8
    assert median(crawl(server, 1000, seed=seed).seconds for seed in range(7)) < 2.5 * unhindered


@pytest.mark.parametrize("status", [429, 503])
def test_a_host_that_refuses_each_page_once(status):
    seen = set()

    def server(url, now, active):
        is_known = url in seen
        seen.add(url)
        return 200 if is_known else status, 0.002, None

    result = crawl(server, 1000)
    assert result.statuses[200] == 1000
    assert result.seconds < 15
