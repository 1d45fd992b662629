"""The decoders: PyAV, NVDEC, decord, and Pillow for folders of images."""
