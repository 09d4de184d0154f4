"""Seeded traffic for the benchmarks."""
