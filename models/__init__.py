"""Encoders, and the heads that score their features."""
