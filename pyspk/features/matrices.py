"""The window, mel and DCT matrices behind Kaldi's features."""

import numpy as np

from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

LOG_FLOOR = float(np.finfo(np.float32).eps)


def window(window_type: str, samples: int, blackman: float) -> Array:
    angle = np.linspace(0, 2 * np.pi, samples)
    hann = 0.5 - 0.5 * np.cos(angle)
    return {
        "povey": hann**0.85,
        "hanning": hann,
        "hamming": 0.54 - 0.46 * np.cos(angle),
        "sine": np.sin(angle / 2),
        "rectangular": np.ones_like(angle),
        "blackman": blackman - 0.5 * np.cos(angle) + (0.5 - blackman) * np.cos(2 * angle),
    }[window_type].astype(np.float32)


def mel_banks(frequencies: Array, low: float, high: float, bins: int) -> Array:
    """Triangular filters, (frequencies, bins)."""

    def mel(hertz: Array | float) -> Array:
        return 1127 * np.log1p(np.asarray(hertz) / 700)

    centres, spacing = np.linspace(mel(low), mel(high), bins + 2, retstep=True)
    banks = np.maximum(0, 1 - np.abs(mel(frequencies)[:, None] - centres[1:-1]) / spacing)
    if not (banks > 1e-9).any(axis=0).all():
        raise UserError(f"--num-mel-bins={bins} is too many: some would hold no frequency.")
    return banks.astype(np.float32)


def cepstral_transform(bins: int, cepstra: int, lifter: float, htk_compat: bool) -> Array:
    """The DCT with liftering, (bins, cepstra)."""
    order = np.arange(cepstra)
    transform = np.sqrt(2 / bins) * np.cos(np.pi / bins * np.outer(np.arange(bins) + 0.5, order))
    if not htk_compat:
        transform[:, 0] /= np.sqrt(2)
    if lifter:
        transform *= 1 + 0.5 * lifter * np.sin(np.pi * order / lifter)
    return transform.astype(np.float32)
