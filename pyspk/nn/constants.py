"""Numbers that both the settings and the layers need. This module imports neither."""

KALDI_BATCH_NORM_EPSILON = 1e-3
KALDI_VARIANCE_FLOOR = 1e-10
