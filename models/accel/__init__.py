"""Faster forms of the plain networks. Each is tried on a small input, and the plain one runs if it fails."""
