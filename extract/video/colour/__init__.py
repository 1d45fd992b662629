"""Turning decoded frames into the 8-bit RGB that a player would show."""
