"""Training from logs that are complete: files, or a time range of the topics."""
