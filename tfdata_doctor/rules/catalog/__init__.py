"""The rules. Adding a module with a `RULE` here is all that a new one needs."""
