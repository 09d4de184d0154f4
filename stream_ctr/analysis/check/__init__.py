"""`check`: how events would be read, and a first config."""
