"""HDR and wide-gamut colours as an ordinary BT.709 screen shows them.

swscale has a tone mapper, but it takes four seconds to set up, and features would follow FFmpeg's version.
"""

import numpy as np

# FFmpeg's numbers for transfer functions and primaries.
PQ, HLG = 16, 18
BT2020, UNTAGGED = 9, 2

_WHITE_NITS = 203  # a sheet of paper in HDR video (ITU-R BT.2408)
_HLG_PEAK_NITS = 1000
_SDR_GAMMA = 2.4
_KNEE = 0.5  # as a share of white's light; anything darker keeps its light
_BT2020_LUMA = np.array([0.2627, 0.6780, 0.0593])
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


def needs_mapping(transfer: int, primaries: int) -> bool:
    """Return whether video with these tags is HDR or wide-gamut."""
    return transfer in (PQ, HLG) or primaries == BT2020


def to_sdr(signal: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """Map R'G'B' (colours, 3) to BT.709 R'G'B', both from 0 to 1. No colour's result depends on another."""
    light = _light(signal, transfer)
    if primaries in (BT2020, UNTAGGED):
        light = np.maximum(light @ _BT2020_TO_BT709.T, 0)
    if transfer in (PQ, HLG):
        # One gain for the three channels keeps the hue of a flame.
        peak = np.maximum(light.max(axis=1, keepdims=True), _KNEE)
        room, excess = 1 - _KNEE, peak - _KNEE
        light = light / peak * (_KNEE + room * excess / (room + excess))
    return np.minimum(light, 1) ** (1 / _SDR_GAMMA)


def _light(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Return what a reference screen emits (ITU-R BT.2100), with white at 1."""
    if transfer == PQ:
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        return ratio ** (1 / 0.1593017578125) * 10_000 / _WHITE_NITS
    if transfer == HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(signal <= 0.5, signal**2 / 3, bright)
        return scene * (scene @ _BT2020_LUMA)[:, None] ** 0.2 * _HLG_PEAK_NITS / _WHITE_NITS
    return signal**_SDR_GAMMA
