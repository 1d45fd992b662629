"""What is learnt from a site's own footage."""
