"""The learned scorer: a lexicon for a first guess, and trees that correct it in context."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from skitter.content.main.features import features_of
from skitter.content.main.forest import Forest
from skitter.content.main.labels import Labels
from skitter.content.main.lexicon import Lexicon
from skitter.content.main.outline import Outline

MODEL_FILE = Path(__file__).with_name("model.json")


@dataclass(frozen=True, slots=True)
class Model:
    lexicon: Lexicon
    forest: Forest

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        return cls(Lexicon(**data["lexicon"]), Forest(**data["forest"]))

    def chances(self, outline: Outline, labels: Labels, title: int) -> list[float]:
        """Each block's probability of being main content."""
        features = features_of(outline, labels, self.lexicon.guess(outline, labels), title)
        forest, first = self.forest, len(features.page)
        box_rows, block_rows = list(features.boxes.values()), list(features.blocks.values())
        of_page = forest.narrow(0, [features.page], [forest.all_leaves])
        of_boxes = forest.narrow(first, box_rows, of_page * len(box_rows))
        by_box = dict(zip(features.boxes, of_boxes, strict=True))
        of_blocks = forest.narrow(
            first + len(box_rows[0]),
            block_rows,
            [by_box[outline.blocks[at].box] for at in features.blocks],
        )
        chances = [0.0] * len(outline.blocks)
        for at, leaves in zip(features.blocks, of_blocks, strict=True):
            chances[at] = forest.chance(leaves)
        return chances


@cache
def trained_model() -> Model:
    return Model.from_data(json.loads(MODEL_FILE.read_bytes()))
