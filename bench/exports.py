"""Exports of many records to each format."""

import shutil
from functools import partial

from bench.harness import BenchError, scenario

TARGETS = ("out.jsonl", "out.json", "out.csv", "out.parquet", "out.warc.gz", "llms.txt", "out/")
#: Buffers and caches fill up to their bounds, and Parquet keeps a little for each row group.
ALLOWED_GROWTH_MB = 50


@scenario
def exports(bench):
    """A million records to each format, and the memory that a tenth of them takes."""
    count = bench.size(1_000_000, quick=5000)

    def run(target, records):
        done = bench.run(bench.driver("export_records.py", target, records), timeout=3600)
        shutil.rmtree(done.folder)
        if int(done.output) != records:
            raise BenchError(f"{target} got {done.output.strip()} of {records} records")
        return done

    def measure(target):
        tenth = run(target, count // 10)
        return run(target, count).row(count, {"Peak MB at a tenth": tenth.peak_mb})

    contenders = {target: partial(measure, target) for target in TARGETS}
    title = "Exports of 0.7 kB records, with the time to generate them"
    table = bench.compare(title, contenders, unit="records", ratios=False)
    yield table
    for target, row in table.rows.items():
        if (growth := row.peak_mb - row.notes["Peak MB at a tenth"]) > ALLOWED_GROWTH_MB:
            raise BenchError(f"{target} took {growth:.0f} MB more for ten times the records")
