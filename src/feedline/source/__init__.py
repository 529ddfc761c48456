"""Rows not yet stored: partitions, and the steps that change them."""
