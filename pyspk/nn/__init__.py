"""Encoders, pooling, heads and losses: tensors in, tensors out."""
