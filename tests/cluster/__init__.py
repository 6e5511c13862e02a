"""Sweeps on real Ray clusters and a real MLflow server, all on loopback."""
