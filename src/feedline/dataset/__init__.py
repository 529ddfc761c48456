"""Rows by position: stored and streamed rows, and views of them."""
