"""Run a command so that it changes nothing outside a scratch folder, and sees some files replaced."""
