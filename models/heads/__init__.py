"""Networks that turn features into scores, with their losses."""
