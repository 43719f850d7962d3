"""Live TensorFlow datasets: their stages, and what the functions in them do."""
