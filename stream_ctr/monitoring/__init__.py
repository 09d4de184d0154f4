"""Figures of a model and of the processes around it. Only `exposition` and `server` load Prometheus."""
