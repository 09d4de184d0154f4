"""`tune`: the search for the learner's settings."""
