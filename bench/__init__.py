"""Benchmarks against other crawlers: `python -m bench --help`. They need Linux and two cores.

To add one, write a function in any module of this package, and it is found:

    @scenario
    def titles(bench):
        '''The first line is the help text.'''
        with manuals(bench, copies=bench.size(6, quick=1)) as site:
            yield bench.compare("Titles", {"skitter": lambda: ..., "Scrapy": lambda: ...})

A contender runs once, usually through `bench.run(command)`, and returns a `Row`. Programs that run
in a process of their own are in drivers/, and each peer's pinned requirements in peers/.
"""

from bench.harness import Bench, BenchError, Run, scenario
from bench.results import Row, Table

__all__ = ["Bench", "BenchError", "Row", "Run", "Table", "scenario"]
