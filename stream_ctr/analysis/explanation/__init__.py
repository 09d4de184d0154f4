"""`explain` and `weights`: a model's hashed weights, under the names that logs give them."""
