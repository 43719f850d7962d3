"""The graph of the calls that the user made: record it, edit it, check the edits, and replay it."""
