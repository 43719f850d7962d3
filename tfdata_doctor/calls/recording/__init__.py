"""Tie each dataset to the line of the user's code that made it."""
