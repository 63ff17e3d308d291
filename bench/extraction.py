"""Main-content extraction on labelled pages, which are not part of the project."""

import json
import os
from functools import partial
from pathlib import Path

from bench.harness import HERE, Bench, BenchError, scenario
from bench.results import Row


def labelled_pages() -> Path:
    shared = Path(os.environ.get("SKITTER_SHARED", HERE.parent.parent / "shared"))
    data = shared.resolve() / "extraction"
    if not (data / "score.py").is_file():
        raise BenchError(f"no labelled pages in {data}: set SKITTER_SHARED")
    return data


@scenario
def extraction(bench: Bench):
    """HTML to main-content Markdown: F1 by page type and CPU time, beside trafilatura."""
    data = labelled_pages()

    def measure(name: str, peer: str | None) -> Row:
        every = bench.size(1, quick=20)
        run = bench.run(bench.driver("score_extractor.py", name, data, every, peer=peer))
        result = json.loads(run.output)
        # Only the extractor's own time counts, not that of unpacking and scoring the pages.
        seconds = result["cpu_ms"] / 1000
        notes = {kind: f"{f1:.3f}" for kind, f1 in result["f1"].items()}
        notes["Errors"] = result["errors"]
        return Row(result["pages"], seconds, seconds, run.peak_mb, notes)

    yield bench.compare(
        "Main content as Markdown, on the pages that skitter's model was trained on",
        {
            "skitter": partial(measure, "skitter", None),
            "trafilatura": partial(measure, "trafilatura", "trafilatura"),
        },
        headline=["trafilatura"],
    )
