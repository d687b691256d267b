"""Reverberation, noise and the other waveform effects for a whole batch, on the training device.

They repeat features/effects.py, which serves calibration and feature jobs without torch. A test holds the two equal.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from pyspk.data.recording import INT16_SCALE
from pyspk.features import effects
from pyspk.features.augment import Corruption
from pyspk.util.arrays import Array

# Makes a tensor that is ready to be sent to the device.
Stage = Callable[[Array], Tensor]


def _power(waves: Tensor) -> Tensor:
    return waves.square().mean(dim=1, keepdim=True)


class _SomeRows:
    """Signals for some crops of a batch. Only those travel to the device."""

    def __init__(self, signals: Sequence[Array | None], stage: Stage) -> None:
        present = {row: signal for row, signal in enumerate(signals) if signal is not None}
        self.longest = max(map(len, present.values()), default=0)
        values = np.zeros((len(present), self.longest), np.float32)
        for padded, signal in zip(values, present.values(), strict=True):
            padded[: len(signal)] = signal
        self._rows, self._values = stage(np.array(list(present), np.int64)), stage(values)

    def over(self, others: Tensor) -> Tensor:
        """`others` (batch, longest), with these rows put in."""
        rows, values = (tensor.to(others.device, non_blocking=True) for tensor in (self._rows, self._values))
        return others.index_copy(0, rows, values)


class BatchCorruption:
    """Does what `Corruption.apply` does to each crop. A reader thread makes it, and the training step calls it."""

    def __init__(self, drawn: Sequence[Corruption], stage: Stage) -> None:
        self._rooms = _SomeRows([each.room for each in drawn], stage)
        self._noises = _SomeRows([each.noise for each in drawn], stage)
        self._hisses = _SomeRows([each.hiss for each in drawn], stage)
        kernels = [effects.gaussian_kernel(each.smoothing_width) for each in drawn]
        self._taps = max(map(len, kernels))
        self._kernels = stage(np.stack([np.pad(kernel, (self._taps - len(kernel)) // 2) for kernel in kernels]))
        self._levels = stage(np.array([(each.snr, each.gain) for each in drawn], np.float32))
        self._peak_normalise = drawn[0].peak_normalise

    def _reverberated(self, waves: Tensor) -> Tensor:
        """Dry crops go through a unit impulse, and sizes are powers of two, since a GPU plans each shape anew."""
        samples, impulses = waves.shape[1], waves.new_zeros(len(waves), self._rooms.longest)
        impulses[:, :1].fill_(1)
        rooms, size = self._rooms.over(impulses), 1 << (samples + self._rooms.longest).bit_length()
        wet = torch.fft.irfft(torch.fft.rfft(waves, size) * torch.fft.rfft(rooms, size), size)
        wet = wet.gather(1, rooms.abs().argmax(dim=1, keepdim=True) + torch.arange(samples, device=waves.device))
        return wet * (_power(waves) / _power(wet).clamp_min(1e-20)).sqrt()

    def _smoothed(self, waves: Tensor) -> Tensor:
        kernels, radius = self._kernels.to(waves.device, non_blocking=True), self._taps // 2
        padded = torch.cat([waves[:, :radius].flip(1), waves, waves[:, -radius:].flip(1)], dim=1)
        smoothed = torch.zeros_like(waves)
        for tap in range(self._taps):
            smoothed.addcmul_(padded[:, tap : tap + waves.shape[1]], kernels[:, tap, None])
        return smoothed

    def __call__(self, waves: Tensor) -> Tensor:
        """(batch, samples) in float32, on the int16 scale"""
        snrs, gains = self._levels.to(waves.device, non_blocking=True).split(1, dim=1)
        if self._rooms.longest:
            waves = self._reverberated(waves)
        if self._noises.longest:
            noises = self._noises.over(torch.zeros_like(waves))
            noises = noises * _power(noises).clamp_min(1e-20).rsqrt()
            waves = waves + noises * _power(waves).sqrt() * 10 ** (-snrs / 20)
        if self._peak_normalise:
            waves = waves * ((INT16_SCALE - 1) / waves.abs().amax(dim=1, keepdim=True).clamp_min(1e-9))
        if self._taps > 1:
            waves = self._smoothed(waves)
        if self._hisses.longest:
            waves = waves + self._hisses.over(torch.zeros_like(waves))
        return waves * gains
