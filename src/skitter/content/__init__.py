"""Pages: their trees, links, main content, Markdown and structured data."""

from skitter.content.formats import is_page_type
from skitter.content.nodes import Node
from skitter.content.options import ContentOptions
from skitter.content.page import Page

__all__ = ["ContentOptions", "Node", "Page", "is_page_type"]
