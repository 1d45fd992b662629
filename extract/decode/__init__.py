"""Which frames a video holds, and their pixels. Only `nvdec` and `process` import torch."""
