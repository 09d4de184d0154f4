"""A model in training, its commits and its lease: what `train`, `replay` and `status` share."""
