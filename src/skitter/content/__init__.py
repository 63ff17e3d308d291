"""Pages: their trees, links, main content, Markdown and structured data."""

from skitter.content.chunks import Chunk
from skitter.content.formats import is_page_type
from skitter.content.forms import Submission
from skitter.content.nodes import Node
from skitter.content.options import ContentOptions
from skitter.content.page import Page
from skitter.content.relevance import Relevance
from skitter.content.schema import Schema
from skitter.content.shelf import Shelf
from skitter.content.tables import Table

__all__ = [
    "Chunk",
    "ContentOptions",
    "Node",
    "Page",
    "Relevance",
    "Schema",
    "Shelf",
    "Submission",
    "Table",
    "is_page_type",
]
