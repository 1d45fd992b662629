"""Training a head from one label per video."""
