"""Compiled loops over flat buffers. They only loop: their callers check, allocate and raise."""
