"""A fix as a frozen value: what it needs, its effect on the throughput model, and its code."""
