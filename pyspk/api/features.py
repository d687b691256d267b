"""Kaldi's features, voice activity detection and mean normalisation."""

import dataclasses
import logging
import math
import os
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from pyspk.api.checks import PathLike, integer, numbers, sample_rate_in_hertz
from pyspk.data.audio import AudioLoader
from pyspk.data.samples import on_int16_scale
from pyspk.features.frontend import KALDI_CMN_WINDOW, energy_vad, sliding_cmn
from pyspk.features.options import FbankOptions, MfccOptions, VadOptions
from pyspk.features.spectral import extractor_for
from pyspk.kaldi.conf import read_conf
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError, nearest

log = logging.getLogger(__name__)
Option = bool | int | float | str
Options = TypeVar("Options", MfccOptions, FbankOptions, VadOptions)


def compute_mfcc(
    audio: PathLike | ArrayLike, sample_rate: int | None = None, *, config: PathLike | None = None, **options: Option
) -> Array:
    """MFCCs, as Kaldi's compute-mfcc-feats gives them, with its defaults.

    Args:
        audio: A file, or samples (samples,) as floats between -1 and 1 or as int16. Of several channels, the first.
        sample_rate: The rate of an array, if it is not `sample_frequency`, to which all audio is resampled.
        config: A Kaldi `.conf` file.
        **options: Kaldi's options with `_` for `-`, such as `num_ceps=30`. They override those of `config`.

    Returns:
        float32 features (frames, num_ceps).

    Example:
        >>> pyspk.compute_mfcc(np.zeros(16000), num_mel_bins=30, num_ceps=30).shape
        (98, 30)
    """
    return _compute(audio, sample_rate, _options(MfccOptions, config, options))


def compute_fbank(
    audio: PathLike | ArrayLike, sample_rate: int | None = None, *, config: PathLike | None = None, **options: Option
) -> Array:
    """Log mel energies, as Kaldi's compute-fbank-feats gives them. The arguments are those of `compute_mfcc`.

    Returns:
        float32 features (frames, num_mel_bins), with one more column in front if `use_energy=True`.

    Example:
        >>> pyspk.compute_fbank(np.zeros(44100), sample_rate=44100, num_mel_bins=80, snip_edges=False).shape
        (100, 80)
    """
    return _compute(audio, sample_rate, _options(FbankOptions, config, options))


def compute_vad(features: ArrayLike, *, config: PathLike | None = None, **options: Option) -> Array:
    """Which frames are speech by their energy, as Kaldi's compute-vad decides it, with its defaults.

    Args:
        features: (frames, dim) before CMN, with the log energy first: MFCCs, or fbanks with `use_energy=True`.
        config: A Kaldi `.conf` file.
        **options: Kaldi's options with `_` for `-`, such as `vad_energy_threshold=5.5`.

    Returns:
        Booleans (frames,).

    Example:
        >>> tone_then_silence = np.concatenate([0.1 * np.sin(np.arange(16000)), np.zeros(16000)])
        >>> voiced = pyspk.compute_vad(pyspk.compute_mfcc(tone_then_silence))
        >>> voiced[[0, -1]].tolist()
        [True, False]
    """
    log_energy = numbers(features, "features", {2: "(frames, dim)"})[:, 0]
    return energy_vad(log_energy, _options(VadOptions, config, options))


def apply_cmn(features: ArrayLike, window: int = KALDI_CMN_WINDOW) -> Array:
    """Subtract a sliding mean, as Kaldi's apply-cmvn-sliding --center=true --norm-vars=false does.

    Args:
        features: (frames, dim).
        window: How many frames the mean covers.

    Returns:
        float32 features (frames, dim).

    Example:
        >>> pyspk.apply_cmn([[1.0], [3.0]]).tolist()
        [[-1.0], [1.0]]
    """
    return sliding_cmn(numbers(features, "features", {2: "(frames, dim)"}), integer(window, "window", 1))


def _options(kind: type[Options], config: PathLike | None, given: Mapping[str, Option]) -> Options:
    defaults = dataclasses.asdict(kind())
    values = read_conf(Path(config), kind()) if config is not None else {}
    for name, value in given.items():
        if name not in defaults:
            raise UserError(f"unknown option '{name}'. {nearest(name, defaults)}")
        values[name] = _typed_like(defaults[name], name, value)
    return kind(**values)


def _typed_like(default: Option, name: str, value: Any) -> Option:
    if type(default) is int:
        return integer(value, name, 0)
    if type(default) is float and isinstance(value, Real) and math.isfinite(value):
        return float(value)
    if type(default) in (bool, str) and isinstance(value, type(default)):
        return value
    raise UserError(f"{name} takes a value like {default!r}, not {value!r}.")


def _compute(audio: PathLike | ArrayLike, sample_rate: int | None, options: MfccOptions | FbankOptions) -> Array:
    loader = AudioLoader(options.rate)
    if isinstance(audio, str | os.PathLike):
        features, _ = extractor_for(options)(loader.stream(Path(audio)))
    else:
        samples = on_int16_scale(audio)
        rate = options.rate if sample_rate is None else sample_rate_in_hertz(sample_rate)
        loader.note_conversions(rate, samples.shape[1])
        features, _ = extractor_for(options)([loader.resample(loader.pick_channel(samples), rate)])
    for note in loader.notes:
        if note.startswith("upsampled"):
            log.warning("The audio was %s. Set sample_frequency to keep its rate.", note)
    if not len(features):
        raise UserError(f"the audio is shorter than one frame of {options.frame_length:g} ms.")
    return features
