"""Find a page's main content and prune away the rest."""

from turbohtml import Document, Element

from skitter.content.main.choice import choose
from skitter.content.main.features import title_of
from skitter.content.main.labels import labels_of
from skitter.content.main.markup import headline_of, manual_text, without_chrome
from skitter.content.main.model import Model, trained_model
from skitter.content.main.outline import outline_of
from skitter.content.main.prune import prune

__all__ = ["keep_main_content"]


def keep_main_content(document: Document, model: Model | None = None) -> Element:
    """Prune `document` in place and return the element that holds its main content.

    `model` replaces the packaged one, so that training can score pages it has not seen.
    """
    body = document.find("body")
    if body is None:  # a frameset
        return document.find("noframes") or Element("body")
    if (text := manual_text(document, body)) is not None:
        return text
    root = without_chrome(body)
    headline = headline_of(document, root)
    outline = outline_of(root)
    if not outline.blocks:
        return root
    labels = labels_of(outline)
    title = title_of(outline, document)
    chances = (model or trained_model()).chances(outline, labels, title)
    return prune(outline, choose(outline, labels, chances, title, headline))
