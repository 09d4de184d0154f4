"""Fuzzers, which `scripts/fuzz` runs for long and the tests run briefly."""
