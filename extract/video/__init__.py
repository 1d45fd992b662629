"""Which frames a video holds, and their pixels. Decoder processes never import torch."""
