"""From frames to what an encoder takes: sampling, resizing, cropping and augmentation."""
