"""Find runs in a logdir, and read their traces into NumPy columns."""
