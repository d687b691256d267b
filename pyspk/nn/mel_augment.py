"""Noise, babble, microphones and telephone lines, applied to log mel energies.

Powers add and filters multiply, so this costs a small part of what the same effects cost on a waveform. Every chunk
can therefore be in a condition of its own.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from pyspk.features import sounds
from pyspk.features.options import FbankOptions
from pyspk.features.spectral import extractor_for
from pyspk.util.arrays import Array

_NOISE_CLIPS, _NOISE_SECONDS = 300, 3
_BABBLE_VOICES = 4
_BABBLE_SNR = (10, 22)
_CODEC_SNR = (15, 40)
_EQUALISER_BANDS = 12
_MAX_EQUALISER_DEVIATION = 1.2
_LOW_CUTOFFS = (80, 450)
_TELEPHONE_CUTOFFS, _OTHER_CUTOFFS = (3100, 3900), (3000, 7000)
# Of the chunks that lose their high frequencies: those on a telephone line, and those that lose the low ones too.
_TELEPHONE_SHARE = 0.55
_BAND_PASS_SHARE = 0.5
_MIN_PREEMPHASIS_GAIN = 1e-3


@cache
def _noise_energies(options: FbankOptions) -> Array:
    """(clips, frames, bins), the same in every run."""
    rng, extract = np.random.default_rng(0), extractor_for(options)
    clips = (sounds.everyday_noise(_NOISE_SECONDS * options.rate, options.rate, rng) for _ in range(_NOISE_CLIPS))
    return np.exp([extract([1000 * clip])[0] for clip in clips])


def _uniform(bounds: tuple[float, float], like: Tensor) -> Tensor:
    """(batch, 1, 1): a value for each chunk of `like`."""
    return torch.empty(len(like), 1, 1, device=like.device).uniform_(*bounds)


def _drawn(probability: float, like: Tensor) -> Tensor:
    return _uniform((0, 1), like) < probability


class MelConditions(nn.Module):
    """Each effect takes and returns mel energies (batch, frames, bins). `share` is that of the chunks it affects."""

    hertz: Tensor
    white_noise: Tensor
    deemphasis: Tensor
    noises: Tensor

    def __init__(self, options: FbankOptions) -> None:
        super().__init__()
        banks, frequencies = options.mel_banks(), np.fft.rfftfreq(options.fft_size)
        hertz = options.rate * frequencies @ banks / banks.sum(axis=0)
        emphasis = np.abs(1 - options.preemphasis_coefficient * np.exp(2j * np.pi * frequencies)) ** 2
        white_noise = np.maximum(emphasis, _MIN_PREEMPHASIS_GAIN) @ banks
        buffers = {"hertz": hertz, "white_noise": white_noise, "deemphasis": banks.sum(axis=0) / white_noise}
        for name, values in (buffers | {"noises": _noise_energies(options)}).items():
            self.register_buffer(name, torch.from_numpy(values).float(), persistent=False)

    def _frame_power(self, energies: Tensor) -> Tensor:
        """(batch, frames, 1): that of the waveform, before pre-emphasis."""
        return (energies @ self.deemphasis).unsqueeze(-1)

    def _power(self, energies: Tensor) -> Tensor:
        return self._frame_power(energies).mean(dim=1, keepdim=True)

    def _mixed(self, speech: Tensor, sound: Tensor, share: float, snr: tuple[float, float]) -> Tensor:
        gain = self._power(speech) / self._power(sound) * 10 ** (-_uniform(snr, speech) / 10)
        return torch.addcmul(speech, sound, gain * _drawn(share, speech))

    def with_babble(self, speech: Tensor, share: float) -> Tensor:
        """The other voices are other chunks of the batch."""
        others = torch.randint(len(speech), (_BABBLE_VOICES, len(speech)), device=speech.device)
        return self._mixed(speech, (speech / self._power(speech))[others].sum(dim=0), share, _BABBLE_SNR)

    def with_noise(self, speech: Tensor, share: float, snr: tuple[float, float]) -> Tensor:
        clips, starts = (torch.randint(size, (len(speech), 1), device=speech.device) for size in self.noises.shape[:2])
        frames = (starts + torch.arange(speech.shape[1], device=speech.device)) % self.noises.shape[1]
        return self._mixed(speech, self.noises[clips, frames], share, snr)

    def equalised(self, speech: Tensor, share: float) -> Tensor:
        knots = torch.randn(len(speech), 1, _EQUALISER_BANDS, device=speech.device)
        curves = nn.functional.interpolate(knots, speech.shape[2], mode="linear", align_corners=True)
        deviation = _uniform((0, _MAX_EQUALISER_DEVIATION), speech) * _drawn(share, speech)
        return speech * torch.exp(deviation * curves)

    def coded(self, speech: Tensor, share: float) -> Tensor:
        """A codec's noise rises and falls with the speech."""
        gain = 10 ** (-_uniform(_CODEC_SNR, speech) / 10) * _drawn(share, speech) / (self.white_noise @ self.deemphasis)
        return torch.addcmul(speech, self._frame_power(speech) * gain, self.white_noise)

    def band_limited(self, speech: Tensor, share: float) -> Tensor:
        """Butterworth filters of random orders. A little above the band, as after resampling, nothing is left."""
        loses_highs = _drawn(share, speech)
        loses_lows = torch.where(loses_highs, _drawn(_BAND_PASS_SHARE, speech), _drawn(share / 2, speech))
        is_telephone = _drawn(_TELEPHONE_SHARE, speech)
        highest = torch.where(is_telephone, _uniform(_TELEPHONE_CUTOFFS, speech), _uniform(_OTHER_CUTOFFS, speech))
        low_pass = 1 / (1 + (self.hertz / highest) ** _uniform((8, 30), speech))
        end = torch.where(is_telephone, _uniform((3700, 4000), speech), highest * _uniform((1, 1.3), speech))
        low_pass = low_pass * torch.sigmoid((end - self.hertz) / 25)
        high_pass = 1 / (1 + (_uniform(_LOW_CUTOFFS, speech) / self.hertz) ** _uniform((2, 10), speech))
        return speech * (torch.where(loses_highs, low_pass, 1) * torch.where(loses_lows, high_pass, 1))
