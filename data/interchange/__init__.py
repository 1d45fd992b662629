"""Features as the files that other programs read and write."""
