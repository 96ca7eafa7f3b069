"""The combinatorial topic model."""
