"""One module per format, named after it. `feedline.exporters.export` says what a module defines."""
