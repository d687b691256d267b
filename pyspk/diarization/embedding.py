"""Embedding short windows of a recording's speech."""

from collections.abc import Iterator, Sequence

import numpy as np
from tqdm import tqdm

from pyspk.diarization.windows import Stretch, Windows
from pyspk.features.frontend import WHOLE_UTTERANCE, Frontend
from pyspk.inference.analysis import Analysis, frames_between
from pyspk.inference.extractor import Extractor
from pyspk.util.arrays import Array


def _window_inputs(analysis: Analysis, stretch: Stretch, frontend: Frontend) -> Iterator[Array]:
    """Sliding CMN runs over the stretch. With utterance-level CMN, each window is normalised on its own."""
    features = np.concatenate([analysis.features[analysis.frames(*span)] for span in stretch.spans])
    if not (by_window := frontend.cmn_window == WHOLE_UTTERANCE):
        features = frontend.prepare(features, None)
    for start, end in stretch.parts:
        cut = features[frames_between(start, end, analysis.frames_per_second, len(features))]
        yield frontend.prepare(cut, None) if by_window else cut


def embed_windows(analysis: Analysis, stretches: Sequence[Stretch], extractor: Extractor, progress: bool) -> Windows:
    """`stretches` must not be empty."""
    frontend, total = extractor.card.frontend, sum(len(stretch.windows) for stretch in stretches)
    inputs = (("", features) for stretch in stretches for features in _window_inputs(analysis, stretch, frontend))
    embedded = tqdm(extractor(inputs), "embedding", total, False, unit="window", disable=None if progress else True)
    return Windows.of(stretches, np.array([embedding for _, embedding in embedded]))
