"""The encoder and learner as a River classifier."""

from stream_ctr.estimator.classifier import FTRLClassifier

__all__ = ["FTRLClassifier"]
