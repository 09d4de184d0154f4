"""Runs the real trainer and scorer on a fake clock, Kafka and store, with faults from one seed."""
