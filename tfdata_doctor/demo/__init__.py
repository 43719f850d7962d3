"""The tour: the experiments of TensorFlow's performance guide, run here and diagnosed."""
