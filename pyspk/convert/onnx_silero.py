"""What comes before and after Silero's network, in operations that trace into ONNX."""

import torch
from torch import Tensor, nn

from pyspk.convert.onnx_frontend import windows_of
from pyspk.data.recording import INT16_SCALE
from pyspk.features import silero
from pyspk.features.silero import SileroOptions
from pyspk.nn.frontend import length_of, running_sums


def _quantile(values: Tensor, counted: Tensor, share: float) -> Tensor:
    """Of those `values` (n,) that are `counted`, interpolated as by NumPy."""
    ordered = torch.where(counted, values, values.max()).sort()[0]
    position = (counted.long().sum() - 1).clamp_min(0).float() * share
    below, above = ordered[position.floor().long()], ordered[position.ceil().long()]
    return below + (above - below) * (position - position.floor())


class SileroInputs(nn.Module):
    """The whole recording is brought to one level, as pyspk does with each minute."""

    def forward(self, audio: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(samples,) -> windows (windows, width), and the two empty states"""
        count = (length_of(audio) + silero.WINDOW - 1) // silero.WINDOW
        padded = torch.cat([torch.zeros(silero.CONTEXT), audio * INT16_SCALE, torch.zeros(silero.WINDOW)])
        windows = padded[windows_of(count, silero.WINDOW, silero.CONTEXT + silero.WINDOW)]
        deviations = windows[:, silero.CONTEXT :].std(dim=1, unbiased=False)
        level = _quantile(deviations, deviations >= 0, silero.LOUD_QUANTILE).clamp_min(1e-10)
        mean = padded.sum() / (silero.CONTEXT + count * silero.WINDOW)
        return (windows - mean) * (silero.TARGET_LEVEL / level), torch.zeros(1, 1, 128), torch.zeros(1, 1, 128)


def silero_speech(options: SileroOptions, frames_per_second: float, probabilities: Tensor, energy: Tensor) -> Tensor:
    """Probabilities (windows,) and log energy (frames,) -> whether each frame is speech"""
    # An extra run beyond the end, which is never speech, keeps every tensor from being empty.
    above = torch.cat([torch.zeros(1), (probabilities > options.off_threshold).float(), torch.tensor([0.0, 1.0, 0.0])])
    steps = above[1:] - above[:-1]
    starts, ends = (steps > 0).nonzero()[:, 0], (steps < 0).nonzero()[:, 0]
    sure_before = running_sums(torch.cat([(probabilities > options.on_threshold).long(), torch.zeros(2).long()]))
    is_long = (ends - starts).double() * silero.WINDOW_SECONDS >= options.min_speech
    is_speech = is_long & (sure_before[ends] > sure_before[starts])
    first = ((starts.double() * silero.WINDOW_SECONDS - options.padding) * frames_per_second).round().long()
    last = ((ends.double() * silero.WINDOW_SECONDS + options.padding) * frames_per_second).round().long()
    frame = torch.arange(energy.shape[0])[:, None]
    voiced = ((frame >= first) & (frame < last) & is_speech).long().sum(dim=1) > 0
    loud = _quantile(energy, voiced, silero.SPEECH_QUANTILE)
    return voiced & (energy > loud - options.dynamic_range / silero.DECIBELS_PER_NEPER)
