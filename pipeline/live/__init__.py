"""Watching cameras and recorders as their footage arrives."""
