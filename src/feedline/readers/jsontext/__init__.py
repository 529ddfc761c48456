"""Tables of JSON records."""
