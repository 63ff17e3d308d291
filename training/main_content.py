"""Train the main-content model, or measure it on hosts that it has not seen.

    python -m training.main_content DATA             # writes the package's model.json
    python -m training.main_content DATA --validate  # five folds, split by host

DATA is a folder with `score.py` and `pages/*.jsonl.xz`. The pages and their labels are from:

- Murrough Foley, Web Content Extraction Benchmark (development split), CC BY 4.0,
  https://github.com/Murrough-Foley/web-content-extraction-benchmark
- Scrapinghub (now Zyte), Article Extraction Benchmark, MIT,
  https://github.com/scrapinghub/article-extraction-benchmark
"""

import argparse
import importlib
import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from types import ModuleType

import turbohtml

from skitter.content.main import keep_main_content
from skitter.content.main.model import MODEL_FILE, Model
from training.examples import FOLDS, examples_of, fold_of, host_of
from training.fitting import fit

CREDIT = (
    "Trained on Murrough Foley's Web Content Extraction Benchmark (CC BY 4.0) "
    "and Zyte's Article Extraction Benchmark (MIT)."
)


def validate(pages: list[dict], scorer: ModuleType) -> None:
    examples = examples_of(pages)
    scores = defaultdict(list)
    for fold in range(FOLDS):
        model = Model.from_data(fit([e for e in examples if fold_of(e.host) != fold]))
        for page in pages:
            if fold_of(host_of(page)) == fold:
                content = keep_main_content(turbohtml.parse(page["html"]), model)
                words = scorer.words(scorer.strip_markdown(content.to_markdown()))
                f1 = scorer.Overlap.of(words, scorer.words(page["text"])).f1
                scores["all"].append(f1)
                scores[page["page_type"]].append(f1)
    for name, values in sorted(scores.items()):
        print(f"{name:15}{len(values):5} pages  F1 {fmean(values):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--validate", action="store_true")
    args = parser.parse_args()
    if not (args.data / "score.py").is_file():
        parser.error(f"{args.data} has no score.py")
    sys.path.insert(0, str(args.data))
    scorer = importlib.import_module("score")
    pages = list(scorer.read_pages(args.data / "pages"))
    if args.validate:
        validate(pages, scorer)
    else:
        data = {"credit": CREDIT, **fit(examples_of(pages))}
        MODEL_FILE.write_text(json.dumps(data, separators=(",", ":")) + "\n", encoding="ascii")


if __name__ == "__main__":
    main()
