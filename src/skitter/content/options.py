"""What part of a page its Markdown, text and chunks are made from."""

import msgspec

from skitter.content.bm25 import check_query
from skitter.content.nodes import check_css


class ContentOptions(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Chooses a page's content. The default is its main content."""

    #: Take the whole page instead of its main content.
    full_page: bool = False
    #: A CSS selector. What it matches is the content; if nothing matches, it has no effect.
    keep: str | None = None
    #: A CSS selector. What it matches is left out.
    drop: str | None = None
    #: Keep only the sections that are relevant to these words.
    query: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.full_page, bool):
            raise TypeError(f"full_page must be True or False, not {self.full_page!r}")
        for name, selector in (("keep", self.keep), ("drop", self.drop)):
            if selector is not None:
                check_css(name, selector)
        if self.query is not None:
            check_query(self.query)
