"""Cells of text, and how they become typed columns. Delimited text and JSON share it."""
