"""Job files: parsing, overrides, source positions and errors."""
