"""Back ends: cosine, LDA, PLDA, score normalisation, calibration and fusion."""
