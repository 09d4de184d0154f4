"""Long runs on real services, started by scripts/chaos and scripts/soak."""
