"""Looks at events and models without training."""
