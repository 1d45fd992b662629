"""Where weights come from, and reading their files without running code."""
