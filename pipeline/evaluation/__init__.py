"""Measuring scores against labels."""
