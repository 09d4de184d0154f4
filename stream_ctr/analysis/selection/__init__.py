"""`select`: which fields and crosses are worth learning. Start at `study.py`."""
