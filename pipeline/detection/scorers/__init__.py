"""What turns features and their times into scores: a trained head, or class descriptions alone."""
