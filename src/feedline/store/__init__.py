"""The files of a store: manifest, shards and checksums, near or far."""
