"""Which code handles a page, and which of its links are followed."""
