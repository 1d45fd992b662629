"""Sharing extraction among jobs, GPUs and the machines of a Ray cluster."""
