"""From events to a tree of stages, with their waits, their costs and a throughput model."""
