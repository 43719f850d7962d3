"""One module per output format, all drawn from the same result."""
