"""`fix`: search over the versions of a whole script, each run in a process of its own."""
