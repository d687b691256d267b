"""Embedding short windows of a recording's speech."""

from collections.abc import Iterator

import numpy as np
from tqdm import tqdm

from pyspk.diarization.windows import Windows, spread_windows
from pyspk.features.frontend import WHOLE_UTTERANCE, Frontend
from pyspk.inference.analysis import Analysis, frames_between
from pyspk.inference.extractor import Extractor
from pyspk.util.arrays import Array


def _window_inputs(analysis: Analysis, segment: Array, windows: Array, frontend: Frontend) -> Iterator[Array]:
    """The network's input for each of a segment's `windows` (n, 2).

    Sliding CMN runs over the segment. With utterance-level CMN, each window is normalised on its own.
    """
    features, by_window = analysis.features[analysis.frames(*segment)], frontend.cmn_window == WHOLE_UTTERANCE
    if not by_window:
        features = frontend.prepare(features, None)
    for start, end in windows - segment[0]:
        cut = features[frames_between(start, end, analysis.frames_per_second, len(features))]
        yield frontend.prepare(cut, None) if by_window else cut


def embed_windows(analysis: Analysis, segments: Array, extractor: Extractor, progress: bool) -> Windows:
    """`segments` (n, 2) must not be empty."""
    frontend = extractor.card.frontend
    windows = [spread_windows(start, end) for start, end in segments]

    def inputs() -> Iterator[tuple[str, Array]]:
        for segment, own in zip(segments, windows, strict=True):
            yield from (("", features) for features in _window_inputs(analysis, segment, own, frontend))

    total = sum(map(len, windows))
    embedded = tqdm(extractor(inputs()), "embedding", total, False, unit="window", disable=None if progress else True)
    return Windows(np.concatenate(windows), np.array([embedding for _, embedding in embedded]))
