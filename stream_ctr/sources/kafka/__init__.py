"""Kafka's topics, as feeds of records in order of arrival."""
