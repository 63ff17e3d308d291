"""Turn the blocks' chances into a choice that reads as a whole.

The model learned from labels that often leave out titles, code, captions and lists of links.
Readers want them, so rules put them back.
"""

from collections import defaultdict
from itertools import accumulate, islice
from operator import mul

from turbohtml import Element

from skitter.content.main.labels import BEFORE_ID, Labels
from skitter.content.main.outline import Block, Box, Outline

# Names for the frame of a site, which is never content...
_FRAME = frozenset(
    ["breadcrumb", "breadcrumbs", "consent", "cookie", "cookies", "footer", "gdpr", "menu", "nav",
     "navbar", "navigation", "sidebar"]
)  # fmt: skip
# ...and for all that the rules must not put back.
_CLUTTER = _FRAME | frozenset(
    ["ad", "ads", "advert", "advertisement", "aside", "author", "banner", "comment", "comments",
     "cta", "form", "modal", "newsletter", "pagination", "popup", "promo", "recommended",
     "related", "share", "sharing", "signature", "skip", "social", "subscribe", "tags", "unseen"]
)  # fmt: skip
_CLUTTER_OR_HEADER = _CLUTTER | {"header"}
# In technical text these name notes, declarations and closed tabs.
_NOTES = frozenset(["aside", "sidebar", "signature", "unseen"])
_CLUTTER_BUT_NOTES = _CLUTTER - _NOTES
_NOTICES = frozenset(["admonition", "callout", "caution", "important", "note", "tip", "warning"])
_FOOTNOTES = frozenset(["footnote", "footnotes"])
_POSTS = frozenset(["answer", "comment", "message", "post", "reply"])
_HEADINGS = frozenset(["h1", "h2", "h3", "h4", "h5", "h6"])
_INTRODUCING = _HEADINGS | {"dt"}
_PROSE = _HEADINGS | {"", "p", "ul", "ol", "dl", "pre", "table", "blockquote"}
_TOPICAL = frozenset(["h", "section", "sect", "refsect", "dl", "table"])  # labels have no digits
_LISTS = frozenset(["ul", "ol", "dl", "table"])
_TINY_PAGE = 500  # characters
_LEAD = 4  # blocks that may stand between a title and its text, such as a summary
_WRAPPERS = 6  # boxes around the text in which its heading is looked for


def choose(
    outline: Outline, labels: Labels, chances: list[float], title: int, headline: Element | None
) -> list[bool]:
    """Whether to keep each block. At least one is kept."""
    sizes = [block.size for block in outline.blocks]
    bar = _bar(chances, sizes)
    choice = _Choice(outline, labels, title, sizes, [chance >= bar for chance in chances])
    if sum(sizes) <= _TINY_PAGE:
        choice.keep_all_but(_CLUTTER_OR_HEADER, range(len(sizes)))
    choice.keep_index()
    choice.keep_manual()
    choice.keep_definitions()
    choice.drop_frame()
    choice.fill_gaps()
    choice.keep_footnotes()
    choice.keep_headings()
    choice.keep_title()
    if headline is not None:
        choice.keep_holder(headline)
    return choice.kept


def _bar(chances: list[float], sizes: list[int]) -> float:
    """The chance from which keeping a block raises the expected F1, which is about half of it."""
    expected = sum(map(mul, chances, sizes))
    best = right = kept = 0.0
    for chance, size in sorted(zip(chances, sizes, strict=True), reverse=True):
        right += chance * size
        kept += size
        f1 = 2 * right / (kept + expected)
        if f1 < best:
            break
        best = f1
    return min(0.55 * best, max(chances))


class _Choice:
    def __init__(
        self, outline: Outline, labels: Labels, title: int, sizes: list[int], kept: list[bool]
    ) -> None:
        self.boxes, self.blocks = outline.boxes, outline.blocks
        self.labels = labels
        self.title = title
        self.kept = kept
        self._verdicts: dict[frozenset[str], dict[int, bool]] = defaultdict(dict)
        self._kept_before = [0, *accumulate(map(mul, sizes, kept))]

    def _is(self, names: frozenset[str], at: int) -> bool:
        """Whether a block, or a box around it, has one of these names."""
        block = self.blocks[at]
        if _named(names, self.labels.blocks[at]):
            return True
        known, path, index = self._verdicts[names], [], block.box
        while index and index not in known:
            path.append(index)
            index = self.boxes[index].parent
        found = known.get(index, False)
        for index in reversed(path):
            if not found and _named(names, self.labels.boxes[index]):
                found = not self._is_layout(index)
            known[index] = found
        return found

    def _is_layout(self, index: int) -> bool:
        """A box around the title or most of the text is layout, whatever it is called."""
        box, before = self.boxes[index], self._kept_before
        if box.start <= self.title < box.end and self.blocks[self.title].tag == "h1":
            return True
        return before[box.end] - before[box.start] > max(before[-1] * 0.7, _TINY_PAGE)

    def keep_all_but(self, names: frozenset[str], blocks: range) -> None:
        for at in blocks:
            self.kept[at] = self.kept[at] or not self._is(names, at)

    def keep_index(self) -> None:
        """Keep the lists that follow the title, where they outweigh all else that was kept."""
        blocks, title = self.blocks, self.title
        if title < 0:
            return
        end, listed = title + 1, 0
        while end < len(blocks) and not self._is(_CLUTTER, end):
            block = blocks[end]
            if block.tag in _LISTS or _holds(block, "ul, ol, dl, table"):
                listed += block.size
            elif block.tag not in _PROSE and not self.kept[end]:
                break
            end += 1
        before = self._kept_before
        if listed > before[-1] - (before[end] - before[title]) and 3 * listed > before[-1]:
            self.keep_all_but(_CLUTTER, range(title, end))

    def drop_frame(self) -> None:
        """Trim menus, sidebars and banners from both ends of the text."""
        chosen = [at for at, keep in enumerate(self.kept) if keep]
        first = next((at for at in chosen if not self._is(_FRAME, at)), None)
        if first is not None:
            last = next(at for at in reversed(chosen) if not self._is(_FRAME, at))
            for at in chosen:
                self.kept[at] = first <= at <= last

    def keep_manual(self) -> None:
        """Technical text is kept whole: every definition, example and note of it counts."""
        if next(self.boxes[0].element.iter_elements(("pre", "code")), None) is None:
            return
        scope = self._technical_scope()
        if scope is None or _is_thread(self.labels.boxes[1:]):
            return
        blocks, start = self.blocks, scope.start
        if max(start - _LEAD, 0) <= self.title < start:
            start = self.title
        while not self.kept[start] and 2 * blocks[start].linked > blocks[start].size:
            start += 1  # a menu, though not named as one
        self.keep_all_but(_CLUTTER, range(start, scope.end))
        for at in range(start, scope.end):
            self.kept[at] = self.kept[at] or self._is_note(at)

    def _is_note(self, at: int, among: frozenset[str] = _NOTES) -> bool:
        """Whether a block with one of these names is text beside the text, and no menu."""
        block = self.blocks[at]
        is_text = 2 * block.linked < block.size
        return is_text and self._is(among, at) and not self._is(_CLUTTER_BUT_NOTES, at)

    def _technical_scope(self) -> Box | None:
        """The smallest box with the text, a heading and code, unless most of it was not chosen."""
        before = self._kept_before
        around = (
            box
            for box in reversed(self.boxes)
            if before[box.end] - before[box.start] >= 0.9 * before[-1]
        )
        for box in islice(around, _WRAPPERS):
            if 2 * before[-1] < sum([block.size for block in self.blocks[box.start : box.end]]):
                break
            if box.element.select_one("h1, h2, h3") and box.element.select_one("pre, code"):
                return box
        return None

    def keep_definitions(self) -> None:
        """A list of definitions that is mostly kept is kept whole, terms and all."""
        before, done = self._kept_before, 0
        for box in self.boxes:
            if box.tag == "dl" and box.start >= done:
                done = box.end
                size = sum([block.size for block in self.blocks[box.start : box.end]])
                if 2 * (before[box.end] - before[box.start]) > size:
                    self.keep_all_but(_CLUTTER, range(box.start, box.end))

    def fill_gaps(self) -> None:
        """Keep code, tables and figures amid the text, and prose amid its own siblings."""
        blocks, kept = self.blocks, self.kept
        chosen = [at for at, keep in enumerate(kept) if keep]
        last_of_box = {blocks[at].box: at for at in chosen}
        begun = set()
        for at in range(chosen[0], len(blocks)):
            block = blocks[at]
            if kept[at]:
                begun.add(block.box)
                continue
            amid = at < chosen[-1]
            if not amid and not kept[at - 1]:
                break
            if amid and self._is_note(at, among=_NOTICES):
                kept[at] = True
                continue
            kept[at] = (
                (block.box in begun and at < last_of_box[block.box] and block.tag in _PROSE)
                or (kept[at - 1] and _continues(blocks[at - 1], block))
                or block.tag in ("pre", "table", "dl")
                or (block.tag in _LISTS and kept[at - 1] and blocks[at - 1].tag in _HEADINGS)
                or (kept[at - 1] and _announces(blocks[at - 1], block))
                or _holds(block, "pre, math, th")
                or (amid and kept[at - 1] and self._is_figure(block))
            ) and not self._is(_CLUTTER, at)

    def _is_figure(self, block: Block) -> bool:
        return "figure" in (block.tag, self.boxes[block.box].tag) or _holds(block, "figure")

    def keep_footnotes(self) -> None:
        labels = self.labels
        if "footnote" in "".join([*labels.boxes[1:], *labels.blocks]):
            for at in range(self.kept.index(True), len(self.blocks)):
                if self._is(_FOOTNOTES, at) and not self._is(_CLUTTER_BUT_NOTES, at):
                    self.kept[at] = True

    def keep_headings(self) -> None:
        """Keep the headings and terms that introduce what is kept."""
        blocks, kept = self.blocks, self.kept
        for at in range(len(blocks) - 2, -1, -1):
            if kept[at + 1] and not kept[at] and blocks[at].tag in _INTRODUCING:
                kept[at] = blocks[at].linked < blocks[at].size and not self._is(_CLUTTER, at)

    def keep_title(self) -> None:
        title = self.title
        if title < 0 or (block := self.blocks[title]).tag != "h1":
            return
        # An h1 that is all link, and far from the text, is the site's name.
        if block.linked < block.size or any(self.kept[title : title + 3]):
            self.kept[title] = True

    def keep_holder(self, element: Element) -> None:
        around = {element, *element.ancestors}
        for at, block in enumerate(self.blocks):
            if not around.isdisjoint(block.nodes):
                self.keep_all_but(_CLUTTER, range(at, at + 1))
                return


def _named(names: frozenset[str], label: str) -> bool:
    if names.isdisjoint(label.split()):
        return False
    # The id of a heading or section is its topic, which may well be cookies or navigation.
    words = label.partition(BEFORE_ID)[0].split()
    return not names.isdisjoint(words) or _TOPICAL.isdisjoint(words)


def _continues(before: Block, block: Block) -> bool:
    """A text's last paragraph belongs to it, however short, unless it leads elsewhere."""
    return block.box == before.box and block.tag == before.tag == "p" and not block.linked


def _announces(before: Block, block: Block) -> bool:
    """A list after a colon ends that sentence, even if it is all links."""
    return before.text.endswith((":", "：")) and (block.tag in _LISTS or _holds(block, "ul, ol"))


def _is_thread(labels: list[str]) -> bool:
    return sum([not _POSTS.isdisjoint(label.split()) for label in labels]) > 5


def _holds(block: Block, selector: str) -> bool:
    return block.element is not None and block.element.select_one(selector) is not None
