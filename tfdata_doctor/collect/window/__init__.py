"""When to profile. Nothing here reads a clock or calls TensorFlow."""
