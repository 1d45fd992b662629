"""Feeding raw video to an encoder that trains."""
