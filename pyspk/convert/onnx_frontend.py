"""Framing and energy VAD in operations that trace into ONNX: one whole recording, and no branch on its length."""

import torch
from torch import Tensor

from pyspk.features.options import FeatureOptions, SpectralOptions, VadOptions
from pyspk.nn.frontend import length_of, running_sums


def windows_of(frames: Tensor, shift: int, width: int) -> Tensor:
    """The positions (frames, width) of each frame's samples. There is at least one frame: ONNX cannot sum none."""
    return torch.arange(frames.clamp_min(1))[:, None] * shift + torch.arange(width)  # type: ignore[call-overload]


def _kaldi_frames(options: SpectralOptions, samples: Tensor) -> tuple[Tensor, Tensor]:
    total, length, shift = length_of(samples), options.window_samples, options.shift_samples
    count = (total + (shift - length if options.snip_edges else shift // 2)).clamp_min(0) // shift
    positions = windows_of(count, shift, length)
    left = 0 if options.snip_edges else length // 2 - shift // 2
    folded = (positions - left) % (2 * total)
    frames = samples[torch.minimum(folded, 2 * total - 1 - folded)]
    if options.dither:
        noise = torch.from_numpy(options.dither_noise())
        frames = frames + noise[positions % len(noise)]
    return frames, count


def frames_of(options: FeatureOptions, samples: Tensor) -> tuple[Tensor, Tensor]:
    """(samples,) -> (frames, window_samples), and how many of the frames are real"""
    if isinstance(options, SpectralOptions):
        return _kaldi_frames(options, samples)
    size, shift = options.window_samples, options.shift_samples
    edge = 0 if options.is_waveform else size // 2  # SpeechBrain centres its frames.
    count = (length_of(samples) + 2 * edge - size + shift) // shift
    padded = torch.cat([torch.zeros(edge), samples, torch.zeros(size)])
    return padded[windows_of(count, shift, size)], count


def energy_speech(options: VadOptions, energy: Tensor) -> Tensor:
    """(frames,) -> whether each frame is speech"""
    threshold = options.vad_energy_threshold + options.vad_energy_mean_scale * energy.double().mean()
    loud_before = running_sums((energy > threshold.float()).long())
    frame = torch.arange(energy.shape[0])
    start = (frame - options.vad_frames_context).clamp_min(0)
    end = torch.minimum(frame + options.vad_frames_context + 1, length_of(energy))
    return (loud_before[end] - loud_before[start]).float() >= (end - start).float() * options.vad_proportion_threshold
