"""The pipeline interface, and the two pipelines that trocar carries."""

from trocar_trainables.errors import InputError
from trocar_trainables.pipeline import Context, DataSummary, DiskUse, Evaluation, Pipeline, Table

__all__ = ["Context", "DataSummary", "DiskUse", "Evaluation", "InputError", "Pipeline", "Table"]
