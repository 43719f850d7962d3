"""Notice the loops of an unchanged script, and tell a watcher about their steps and reads."""
