"""Two collections to one row per pair."""
