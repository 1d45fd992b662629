"""The definition of a snippet's motion: a grid over the watched area, with a few values in each cell."""

GAP_SECONDS = 0.18
"""A snippet's first frame is compared with the first that comes at least this much later."""
MOST_GAP_SECONDS = 1.01
"""Between frames that are further apart nothing can be followed, and the motion is zero."""

MOTION_SHAPE = (12, 12, 5)
"""Rows, columns and values. docs/recipes.md describes the values, whose places follow."""

VELOCITY = slice(0, 2)
"""To the right and downwards, in widths and heights of the picture a second."""
SPEED = 2
"""In the same unit. Where things move in opposite directions, it exceeds the length of the velocity."""
UNEXPLAINED = 3
"""The share of the pixels that differ once the flow is undone: what is too fast to follow, or flickers."""
BRIGHTNESS = 4
"""From 0 to 1. It tells which camera's grid this is, whatever the encoder."""
