"""Caption scores, calibration, and all the scores of a split."""
