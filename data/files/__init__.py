"""Reading and writing files: whole, atomically, and without harming the user's."""
