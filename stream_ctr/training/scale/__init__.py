"""Training arranged for more traffic: workers encode impressions, and the trainer reads blocks."""
