"""Surgical report generation by class-incremental domain adaptation (Xu et al. 2021)."""

from trocar_trainables.reports.metrics.captions import score_captions

__all__ = ["score_captions"]
