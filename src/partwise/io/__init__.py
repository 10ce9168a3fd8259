"""Annotation formats and result files. Other box conventions are converted here alone."""
