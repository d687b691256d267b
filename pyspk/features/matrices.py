"""The window, mel and DCT matrices behind Kaldi's features."""

import numpy as np

from pyspk.features.options import MfccOptions, SpectralOptions
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

LOG_FLOOR = float(np.finfo(np.float32).eps)


def window(options: SpectralOptions) -> Array:
    angle = np.linspace(0, 2 * np.pi, options.window_samples)
    hann, blackman = 0.5 - 0.5 * np.cos(angle), options.blackman_coeff
    return {
        "povey": hann**0.85,
        "hanning": hann,
        "hamming": 0.54 - 0.46 * np.cos(angle),
        "sine": np.sin(angle / 2),
        "rectangular": np.ones_like(angle),
        "blackman": blackman - 0.5 * np.cos(angle) + (0.5 - blackman) * np.cos(2 * angle),
    }[options.window_type].astype(np.float32)


def mel_banks(options: SpectralOptions) -> Array:
    """Triangular filters, (fft_size // 2 + 1, bins)."""

    def mel(hertz: Array | float) -> Array:
        return 1127 * np.log1p(np.asarray(hertz) / 700)

    centres, spacing = np.linspace(mel(options.low_freq), mel(options.top_freq), options.num_mel_bins + 2, retstep=True)
    fft_mels = mel(np.fft.rfftfreq(options.fft_size, 1 / options.sample_frequency))
    banks = np.maximum(0, 1 - np.abs(fft_mels[:, None] - centres[1:-1]) / spacing)
    if not (banks > 1e-9).any(axis=0).all():
        raise UserError(f"--num-mel-bins={options.num_mel_bins} is too many: some would hold no frequency.")
    return (banks * options.spectrum_scale).astype(np.float32)


def cepstral_transform(options: MfccOptions) -> Array:
    """The DCT with liftering, (bins, cepstra)."""
    bins, order = options.num_mel_bins, np.arange(options.num_ceps)
    transform = np.sqrt(2 / bins) * np.cos(np.pi / bins * np.outer(np.arange(bins) + 0.5, order))
    if not options.htk_compat:
        transform[:, 0] /= np.sqrt(2)
    if options.cepstral_lifter:
        transform *= 1 + 0.5 * options.cepstral_lifter * np.sin(np.pi * order / options.cepstral_lifter)
    return transform.astype(np.float32)
