"""Measurements of the product. Run each from the top folder: `python -m benchmarks.NAME`."""
