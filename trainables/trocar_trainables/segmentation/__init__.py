"""Semantic segmentation of surgical frames, after Pissas et al. (2021)."""
