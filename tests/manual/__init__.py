"""Reads the README and docs/, and follows them as a reader would."""
