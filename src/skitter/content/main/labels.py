"""What the page's author called each box and block."""

import re
from dataclasses import dataclass
from string import ascii_letters

from turbohtml import Element

from skitter.content.main.outline import Outline

_CAPITALISED = re.compile(r"([A-Z][a-z]{2,})")
BEFORE_ID = "\x1f"  # which `str.split` takes for a space
_APART = "\0"  # which no parsed attribute can hold
_LETTERS_ONLY = bytes(
    ord(char.lower() if char in ascii_letters + _APART + BEFORE_ID else " ")
    for char in map(chr, range(256))
)


@dataclass(slots=True)
class Labels:
    """The words of each element's tag, classes, role and id.

    `<div class="postBody x-2">` is labelled "div post body x", give or take spaces.
    """

    boxes: list[str]
    blocks: list[str]


def labels_of(outline: Outline) -> Labels:
    written = [_written(box.tag, box.element) for box in outline.boxes]
    written += [_written(block.tag, block.element) for block in outline.blocks]
    # One pass over all the labels is several times faster than one for each.
    distinct = dict.fromkeys(written)
    joined = " ".join(_CAPITALISED.split(_APART.join(distinct)))
    words = joined.encode("ascii", "ignore").translate(_LETTERS_ONLY).decode().split(_APART)
    labels = list(map(dict(zip(distinct, words, strict=True)).__getitem__, written))
    return Labels(labels[: len(outline.boxes)], labels[len(outline.boxes) :])


def _written(tag: str, element: Element | None) -> str:
    if element is None:
        return "loose"
    attr = element.attr
    hidden = attr("hidden") is not None or "none" in (attr("style") or "")
    return (
        f"{tag} {attr('class', '')} {attr('role', '')}{' unseen' if hidden else ''}"
        f"{BEFORE_ID}{attr('id', '')}"
    )
