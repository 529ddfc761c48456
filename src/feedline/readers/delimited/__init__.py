"""Tables of delimited text."""
