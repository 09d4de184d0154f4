"""`evaluate` and `threshold`: frozen models, judged on rows that they have not learned."""
