"""Training from Kafka: reading both topics, ripening, holds, and the loop that runs them."""
