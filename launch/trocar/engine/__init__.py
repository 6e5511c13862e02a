"""Running sweeps on Ray Tune."""
