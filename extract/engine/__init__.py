"""The staged runner, which overlaps decoding, encoding and writing, and resumes."""
