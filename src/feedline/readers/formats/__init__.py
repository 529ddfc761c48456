"""One module per format, named after it. `feedline.readers.read` says what a module defines."""
