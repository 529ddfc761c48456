"""Files to a Source. Each module in `formats` reads one format."""
