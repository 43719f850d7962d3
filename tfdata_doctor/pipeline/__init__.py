"""What a measured pipeline is, whichever framework ran it: stages, steps, waits and timelines."""
