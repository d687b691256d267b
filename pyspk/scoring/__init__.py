"""Trials, cosine, LDA, PLDA, score normalisation, calibration and metrics."""
