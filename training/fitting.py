"""Fit the lexicon and the trees, and give them as the plain data that skitter loads."""

from collections import Counter
from collections.abc import Collection, Iterable

import lightgbm
import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

from skitter.content.main.features import features_of
from skitter.content.main.lexicon import DECAY, PAGE_TYPES, SHAPES, Lexicon, shape_of, words_of
from training.examples import FOLDS, Example, fold_of

# A name or word must be used on this many hosts, so that the model knows no site by heart.
NAME_HOSTS = 10
WORD_HOSTS = 30
PAGE_NAMES = 250
PENALTY = 70
LEAF_STEP = 0.012
TREES = 80
BOOSTING = {
    "objective": "cross_entropy",
    "boost_from_average": False,
    "num_leaves": 12,
    "learning_rate": 0.13,
    "min_data_in_leaf": 200,
    "feature_fraction": 0.4,
    "lambda_l2": 100,
    "max_bin": 63,
    "num_threads": 1,
    "deterministic": True,
    "force_row_wise": True,
    "verbose": -1,
}


def fit(examples: list[Example]) -> dict:
    # The trees must learn how far to trust the lexicon on hosts that it has not seen.
    terms = Terms(examples)
    folds = np.array([fold_of(example.host, "inner") for example in examples])
    unseen = [Lexicon(**terms.fit(folds != fold)) for fold in range(FOLDS)]
    return {
        "lexicon": terms.fit(np.full(len(examples), True)),
        "forest": fit_forest(*table(examples, [unseen[fold] for fold in folds])),
    }


class Terms:
    """The examples as sparse matrices, whose product with the weights is `Lexicon.guess`."""

    def __init__(self, examples: list[Example]) -> None:
        box_names = [[label.split() for label in e.labels.boxes] for e in examples]
        block_names = [[label.split() for label in e.labels.blocks] for e in examples]
        words = [[words_of(block) for block in e.outline.blocks] for e in examples]
        page_names = [[set().union(*a, *b)] for a, b in zip(box_names, block_names, strict=True)]
        names, starts = (
            common(examples, page_names, NAME_HOSTS),
            common(examples, words, WORD_HOSTS),
        )
        self.vocabularies = {"names": names, "words": starts}
        shapes = [shape_of(block) for e in examples for block in e.outline.blocks]
        # Doubled, so that these few, well-attested weights are penalised less.
        shape_columns = 2 * sparse.identity(SHAPES, format="csr")[shapes]
        ancestors = sparse.block_diag([ancestry(e) for e in examples], format="csr")
        named = ancestors @ matrix(box_names, names) + matrix(block_names, names)
        self.blocks = sparse.hstack([named, matrix(words, starts), shape_columns], format="csr")
        self.counts = [len(e.targets) for e in examples]
        self.targets = np.concatenate([e.targets for e in examples])
        self.weights = np.concatenate([e.weights for e in examples])

        self.page_vocabulary = common(examples, page_names, 2 * NAME_HOSTS)
        self.pages = matrix(page_names, self.page_vocabulary).sign()
        self.types = np.array([[e.page_type == kind for kind in PAGE_TYPES] for e in examples])

    def fit(self, pages: np.ndarray) -> dict:
        """The lexicon that the chosen pages teach."""
        rows = np.repeat(pages, self.counts)
        weights = regress(self.blocks[rows], self.targets[rows], self.weights[rows], PENALTY)
        remaining = iter(weights.round(2).tolist())
        lexicon: dict = {
            part: {term: weight for term in vocabulary if abs(weight := next(remaining)) > 0.02}
            for part, vocabulary in self.vocabularies.items()
        }
        lexicon["shapes"] = [2 * weight for weight in remaining]
        lexicon["page_names"] = self._fit_page_types(pages)
        return lexicon

    def _fit_page_types(self, pages: np.ndarray) -> dict[str, list[float]]:
        def by_name(present: sparse.csr_matrix) -> np.ndarray:
            rows = sparse.diags(np.maximum(present.getnnz(axis=1), 1) ** -0.5) @ present
            return np.transpose([regress(rows, is_type, 1, 0.2) for is_type in self.types[pages].T])

        # Only the most telling names are worth their time.
        telling = np.sort(np.argsort(-abs(by_name(self.pages[pages])).max(axis=1))[:PAGE_NAMES])
        names = np.array(list(self.page_vocabulary))[telling].tolist()
        weights = by_name(self.pages[pages][:, telling]).round(1).tolist()
        return dict(zip(names, weights, strict=True))


def common(examples: list[Example], pages: list[list], hosts: int) -> dict[str, int]:
    """Number the terms that enough hosts use."""
    uses = {
        (term, example.host)
        for example, page in zip(examples, pages, strict=True)
        for term in set().union(*page)
    }
    counts = Counter(term for term, _ in uses)
    return {term: at for at, term in enumerate(sorted(t for t in counts if counts[t] >= hosts))}


def matrix(pages: Iterable[list[Collection[str]]], vocabulary: dict[str, int]) -> sparse.csr_matrix:
    rows = [terms for page in pages for terms in page]
    cells = [
        (len(terms) ** -0.5, row, vocabulary[term])
        for row, terms in enumerate(rows)
        for term in terms
        if term in vocabulary
    ]
    values, *places = zip(*cells, strict=True)
    return sparse.csr_matrix((values, places), shape=(len(rows), len(vocabulary)))


def ancestry(example: Example) -> sparse.coo_matrix:
    """How much each box counts for each block."""
    boxes, blocks = example.outline.boxes, example.outline.blocks
    values, rows, columns = [], [], []
    for row, block in enumerate(blocks):
        box, share = block.box, 1.0
        while box:
            values.append(share)
            rows.append(row)
            columns.append(box)
            box, share = boxes[box].parent, share * DECAY
    return sparse.coo_matrix((values, (rows, columns)), shape=(len(blocks), len(boxes)))


def regress(rows, targets, weights, penalty: float) -> np.ndarray:
    """Logistic regression on targets between 0 and 1."""

    def loss_and_slope(fitted):
        odds = rows @ fitted
        loss = (weights * (np.logaddexp(0, odds) - targets * odds)).sum()
        slope = rows.T @ (weights * (expit(odds) - targets))
        return loss + penalty / 2 * fitted @ fitted, slope + penalty * fitted

    start = np.zeros(rows.shape[1])
    return minimize(loss_and_slope, start, jac=True, method="L-BFGS-B", options={"maxiter": 60}).x


def table(examples: list[Example], lexicons: list[Lexicon]) -> tuple[np.ndarray, ...]:
    """The features, target and weight of every block that gets a second look."""
    rows, targets, weights = [], [], []
    for example, lexicon in zip(examples, lexicons, strict=True):
        outline, labels = example.outline, example.labels
        features = features_of(outline, labels, lexicon.guess(outline, labels), example.title)
        for at, row in features.blocks.items():
            rows.append(features.page + features.boxes[outline.blocks[at].box] + row)
            targets.append(example.targets[at])
            weights.append(example.weights[at])
    return np.array(rows), np.array(targets), np.array(weights)


def fit_forest(rows: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> dict:
    booster = lightgbm.train(BOOSTING, lightgbm.Dataset(rows, targets, weight=weights), TREES)
    trees = [plain(tree["tree_structure"]) for tree in booster.dump_model()["tree_info"]]
    return {"trees": trees, "step": LEAF_STEP, "width": rows.shape[1]}


def plain(node: dict) -> int | list:
    if "leaf_value" in node:
        return round(node["leaf_value"] / LEAF_STEP)
    threshold = float(f"{node['threshold']:.4g}")
    return [node["split_feature"], threshold, plain(node["left_child"]), plain(node["right_child"])]
