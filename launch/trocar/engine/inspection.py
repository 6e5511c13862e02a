"""Reading a space's data before anything trains."""

from trocar.home import Home
from trocar_spaces import Space
from trocar_trainables import DataSummary
from trocar_trainables.recipe import read_data


def inspect_data(space: Space, home: Home) -> DataSummary | None:
    """Let the pipeline read all its data, if it knows how."""
    pipeline = space.pipeline_class()
    home.create()
    if not hasattr(pipeline, "inspect"):
        return None
    summary: DataSummary = pipeline.inspect(read_data(pipeline, space.data), home.cache)
    return summary
