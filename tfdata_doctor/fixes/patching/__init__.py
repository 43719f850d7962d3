"""Make fixes in the user's own source, and give the result as a unified diff."""
