"""The staged runner, which overlaps decoding, encoding and writing, and resumes.

It gives the features of `sequential.encode_frames`. Start reading at `runner.py`.
"""
