"""Score skitter or trafilatura on labelled pages, and print the results as JSON."""

import importlib
import json
import sys
from collections import defaultdict
from itertools import islice
from pathlib import Path
from statistics import fmean


def extractor(name):
    if name == "trafilatura":
        import trafilatura

        return lambda html, url: trafilatura.extract(html, url=url, output_format="markdown")
    from skitter import Page

    return lambda html, url: Page.from_html(html, url=url or "https://example.com/").markdown


def main(name, data, every):
    sys.path.insert(0, data)
    scorer = importlib.import_module("score")
    extract = extractor(name)
    f1, cpu_ms, errors = defaultdict(list), 0.0, 0
    for page in islice(scorer.read_pages(Path(data, "pages")), 0, None, int(every)):
        score = scorer.score_page(extract, page, plain=False)
        f1["F1"].append(score.words.f1)
        f1[page["page_type"]].append(score.words.f1)
        cpu_ms += score.cpu_ms
        errors += score.failed
    means = {kind: fmean(scores) for kind, scores in sorted(f1.items())}
    print(json.dumps({"pages": len(f1["F1"]), "cpu_ms": cpu_ms, "errors": errors, "f1": means}))


if __name__ == "__main__":
    main(*sys.argv[1:])
