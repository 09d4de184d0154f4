"""Keeping, promoting, rolling back and copying models."""
