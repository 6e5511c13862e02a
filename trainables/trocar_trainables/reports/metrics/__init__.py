"""Caption scores, calibration, and the scores and pictures of a split."""
