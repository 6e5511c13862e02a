"""Copying a sweep's record and checkpoints into MLflow runs."""
