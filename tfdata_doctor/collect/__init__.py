"""Capture a profile, and record beside it what a trace lacks.

TensorFlow and NumPy are imported on first use: a script under `run` may set their environment variables.
"""
