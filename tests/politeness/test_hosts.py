import gc
import math
import tracemalloc

import pytest

from skitter import urls
from skitter.politeness import ANSWERED, Politeness, RobotsRules

KEY, ORIGIN = "example.com:443", "https://example.com"


@pytest.mark.parametrize(
    "options",
    [
        {"max_per_host": 0},
        {"max_per_host": 2.5},
        {"max_per_host": None},
        {"delay": -1},
        {"jitter": math.nan},
        {"stall_timeout": 0},
        {"obey_robots": "no"},
        {"robots_agent": ""},
        {"robots_agent": "skitter/1.0 (+https://example.com)"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Politeness(**options)


def test_state_is_per_host_and_port_until_it_is_idle():
    politeness = Politeness()
    pace = politeness.host(KEY, 0)
    assert politeness.host(KEY, 200) is pace
    assert politeness.host("example.com:80", 200) is not pace
    assert politeness.host(KEY, 400) is pace
    assert politeness.host(KEY, 1000) is not pace


def test_memory_follows_the_hosts_in_use():
    politeness = Politeness()
    for second in range(20_000):
        politeness.host(f"host{second}:443", second)
    assert 300 <= len(politeness.hosts()) <= 650


@pytest.mark.parametrize(
    "keep",
    [
        lambda pace: setattr(pace, "users", 1),
        lambda pace: pace.start(0),
        lambda pace: pace.pause(2001),
        lambda pace: pace.set_crawl_delay(3000, 0),
    ],
    ids=["used", "active", "paused", "spaced"],
)
def test_state_that_matters_never_expires(keep):
    politeness = Politeness()
    pace = politeness.host(KEY, 0)
    keep(pace)
    for second in range(2000):
        politeness.host(f"host{second}:443", second)
    assert politeness.host(KEY, 2000) is pace


def test_robots_are_kept_for_a_day_for_their_origin():
    politeness, rules = Politeness(), RobotsRules()
    politeness.remember_robots(ORIGIN, rules, 10)
    assert politeness.robots(ORIGIN, 86_409) is rules
    assert politeness.robots(ORIGIN, 86_410) is None
    assert politeness.robots("http://example.com", 10) is None


def test_the_robots_least_lately_used_make_room():
    politeness, large = Politeness(), RobotsRules(sitemaps=["x" * 2**20])
    politeness.remember_robots(ORIGIN, large, 0)
    origins = [f"https://host{number}" for number in range(100)]
    for origin in origins:
        politeness.remember_robots(origin, large, 0)
        assert politeness.robots(ORIGIN, 0) is large
    assert [origin for origin in origins if politeness.robots(origin, 0)] == origins[-94:]


@pytest.mark.parametrize(("delay", "interval"), [(0, 5), (7, 7)])
def test_crawl_delay_is_a_floor_counted_from_the_robots_fetch(delay, interval):
    politeness = Politeness(delay=delay)
    pace = politeness.host(KEY, 0)
    pace.start(0)
    pace.finish(0, 1, ANSWERED)
    politeness.remember_robots(ORIGIN, RobotsRules(crawl_delay=5), 1)
    assert (pace.interval, pace.ready_at()) == (interval, 1 + interval)
    pace.start(20)
    assert pace.ready_at() == 20 + interval


@pytest.mark.parametrize("origin", [ORIGIN, "http://example.com", "https://[::1]:8443"])
def test_crawl_delay_outlives_an_idle_host_until_the_rules_change(origin):
    politeness, key = Politeness(), urls.host_and_port(f"{origin}/")
    politeness.remember_robots(origin, RobotsRules(crawl_delay=5), 0)
    assert politeness.host(key, 5000).interval == 5
    politeness.remember_robots(origin, RobotsRules(), 5001)
    assert politeness.host(key, 5001).interval == 0


def test_crawl_delay_is_ignored_with_the_rest_of_robots():
    politeness = Politeness(obey_robots=False)
    politeness.remember_robots(ORIGIN, RobotsRules(crawl_delay=5), 0)
    assert politeness.host(KEY, 0).interval == 0


def test_the_rules_of_many_hosts_are_kept_in_little_memory(monkeypatch):
    monkeypatch.setattr("skitter.politeness.hosts._INDEX_MEMORY", 100_000)
    politeness, origins = Politeness(), [f"https://host{number}" for number in range(1000)]
    tracemalloc.start()
    try:
        for origin in origins:
            rules = RobotsRules((False, f"/private/{number}/") for number in range(20))
            politeness.remember_robots(origin, rules, 0)
            assert politeness.robots(origin, 0).allows(f"{origin}/public/")
        gc.collect()  # Empties Python's lists of spare tuples.
        assert tracemalloc.get_traced_memory()[0] < 1000 * len(origins)
    finally:
        tracemalloc.stop()
    assert not any(politeness.robots(o, 0).allows(f"{o}/private/7/") for o in origins)
