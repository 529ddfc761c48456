"""A Dataset as HTML: sample rows, thumbnails, and a summary of each column."""

from feedline.report.document import fragment, page

__all__ = ["fragment", "page"]
