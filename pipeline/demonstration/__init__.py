"""`lasvad demo`, and the videos that it draws."""
