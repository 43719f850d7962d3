"""Account for all of a job's time, from its steps and reads. Nothing here imports TensorFlow."""
