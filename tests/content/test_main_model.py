import importlib
import json
from itertools import islice
from math import exp
from statistics import fmean

import pytest
import turbohtml
from hypothesis import given
from hypothesis import strategies as st

from skitter import Page
from skitter.content.main.features import features_of
from skitter.content.main.forest import Forest
from skitter.content.main.labels import labels_of
from skitter.content.main.model import MODEL_FILE, trained_model
from skitter.content.main.outline import outline_of

VALUES = st.integers(-3, 3)
TREES = st.recursive(
    st.integers(-40, 40), lambda tree: st.tuples(st.integers(0, 2), VALUES, tree, tree)
)


def walk(tree, row):
    while not isinstance(tree, int):
        feature, threshold, left, right = tree
        tree = left if row[feature] <= threshold else right
    return tree


@given(st.lists(TREES, min_size=1, max_size=5), st.tuples(VALUES, VALUES, VALUES))
def test_the_forest_agrees_with_walking_its_trees(trees, row):
    forest = Forest(trees, step=0.01, width=3)
    [leaves] = forest.narrow(1, [row[1:]], forest.narrow(0, [row[:1]], [forest.all_leaves]))
    odds = 0.01 * sum(walk(tree, row) for tree in trees)
    assert forest.chance(leaves) == pytest.approx(1 / (1 + exp(-odds)))


def test_the_model_was_trained_on_as_many_features_as_there_are():
    outline = outline_of(turbohtml.parse("<p>Text</p>").find("body"))
    labels = labels_of(outline)
    features = features_of(outline, labels, trained_model().lexicon.guess(outline, labels), -1)
    row = features.page + features.boxes[0] + features.blocks[0]
    assert len(row) == json.loads(MODEL_FILE.read_bytes())["forest"]["width"]


def test_labelled_articles(shared, monkeypatch):
    monkeypatch.syspath_prepend(shared / "extraction")
    score = importlib.import_module("score")
    pages = (p for p in score.read_pages(shared / "extraction") if p["page_type"] == "article")

    def extract(html, url):
        return Page.from_html(html, url=url or "https://example.com/").markdown

    scores = [score.score_page(extract, page, plain=False) for page in islice(pages, 80)]
    assert fmean(page.words.f1 for page in scores) > 0.93
