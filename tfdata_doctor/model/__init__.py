"""The throughput model, its fit to a measured pipeline, and its forecasts."""
