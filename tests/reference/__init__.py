"""Slow, plain renderings of the rules, for the compiled code to agree with."""
