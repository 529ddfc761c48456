"""A Source to files for other tools. Each module in `formats` writes one format."""
