"""A Source to a store."""
