"""The lines of a reference RTTM that limit what is scored, as NIST's md-eval reads them."""

from dataclasses import dataclass, field

import numpy as np

from pyspk.diarization.turns import join_spans, lie_within
from pyspk.util.arrays import Array

Spans = list[tuple[float, float]]
_NON_LEX_MARGIN_SECONDS = 0.5


@dataclass(frozen=True)
class Marks:
    """One recording's (start, end) spans. `annotated` are those of every line that counts towards its extent."""

    no_score: Spans = field(default_factory=list)
    non_lexical: Spans = field(default_factory=list)
    words: Spans = field(default_factory=list)
    annotated: Spans = field(default_factory=list)

    def non_lexical_zones(self, turn_boundaries: Array) -> Array:
        """(n, 2): each laugh, breath or cough, widened up to the nearest word or turn boundary."""
        sounds, words = join_spans(self.non_lexical), join_spans(self.words)
        stops = np.unique([-np.inf, *turn_boundaries, *words.ravel(), np.inf])
        starts, ends = sounds.T
        before, after = stops[np.searchsorted(stops, starts, "right") - 1], stops[np.searchsorted(stops, ends)]
        widened = np.column_stack(
            [np.maximum(before, starts - _NON_LEX_MARGIN_SECONDS), np.minimum(after, ends + _NON_LEX_MARGIN_SECONDS)]
        )
        lies_in_a_word = lie_within(words, sounds)
        return join_spans(np.where(lies_in_a_word, sounds, widened).tolist())
