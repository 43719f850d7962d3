"""Turn a measured pipeline into ranked findings."""
