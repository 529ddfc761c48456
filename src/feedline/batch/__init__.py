"""Arrow columns to arrays and back, and the Batch that carries them."""
