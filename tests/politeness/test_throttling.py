import random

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
    refusals, slowness = (15, 1.4) if latency < 0.1 else (19, 1.6)
    for result in map(run, range(4)):
        assert result.statuses[200] == 300
        assert result.refusals <= refusals
        assert result.seconds <= slowness * 15


@pytest.mark.parametrize("retry_after", [False, True])
@pytest.mark.parametrize("rate", [2, 200])
@pytest.mark.parametrize("kind", LIMITERS)
def test_other_rates_are_learned(kind, rate, retry_after):
    result = crawl(limited(LIMITERS[kind](rate), 0.02, retry_after=retry_after), 40 * rate)
    assert result.refusals <= 20
    assert result.seconds <= 1.5 * 40


def test_a_quota_for_each_minute():
    result = crawl(limited(FixedWindow(100 / 60, 60), 0.05, retry_after=True), 1000)
    assert result.refusals <= 30
    assert result.seconds <= 600


@pytest.mark.parametrize(("new_rate", "seconds"), [(2, 650), (100, 65)])
def test_a_limit_that_changes_is_followed(new_rate, seconds):
    bucket = TokenBucket(20, 5)
    behind_bucket = limited(bucket, 0.02)

    def server(url, now, active):
        if url >= 400:
            bucket.rate = new_rate
        return behind_bucket(url, now, active)

    result = crawl(server, 1400)
    assert result.refusals <= 70
    assert result.seconds <= seconds


@pytest.mark.parametrize("broken", [1, 2, 20])
def test_urls_that_always_answer_503_are_given_up_without_slowing_the_rest(broken):
    urls = [17 + 100 * n for n in range(broken)]
    result = crawl(lambda url, *_: (503 if url in urls else 200, 0.05, None), 2000)
    assert sorted(result.given_up) == urls
    assert result.refusals == 4 * broken
    assert result.seconds < 1.1 * 2000 * 0.05 / 8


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


@pytest.mark.parametrize("status", [429, 503])
def test_an_outage_is_waited_out(status):
    result = crawl(lambda url, now, _: (status if 1003 < now < 1063 else 200, 0.05, None), 2000)
    assert result.statuses[200] == 2000
    assert result.refusals <= 16
    assert result.seconds < 100


@pytest.mark.parametrize("status", [429, 503])
def test_a_host_that_only_refuses_stalls_and_no_request_is_given_up(status):
    result = crawl(lambda *_: (status, 0.05, None), 5)
    assert (result.stalled, result.given_up) == (True, [])
    assert 899 < result.starts[-1] < 961
    assert result.refusals < 30


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(("share", "least_rate"), [(0.01, 5), (0.05, 2), (0.1, 2), (0.2, 0.5)])
def test_random_refusals_bring_no_standstill(status, share, least_rate):
    result = crawl(lambda *_: (status if random.random() < share else 200, 0.05, None), 3000)
    assert 3000 / result.seconds > least_rate
