"""Boosted trees whose leaves become features of a new model."""
