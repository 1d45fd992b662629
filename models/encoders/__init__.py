"""Networks that turn pixels or text into features."""
