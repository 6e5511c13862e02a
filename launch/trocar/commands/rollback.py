"""`trocar rollback`: restoring the previous champion."""

from trocar.storage.home import Home, HomePath
from trocar.tracking.models.registry import Registry


def rollback(model: str, *, home: HomePath = None) -> int:
    """Restore the champion that the present one replaced.

    Args:
        model: The registered model's name.
        home: The home. Left out, it is `TROCAR_HOME` or else `./trocar-home`.

    Returns:
        The number of the version that is the champion now.

    Raises:
        InputError: The model has no champion, its champion replaced none, the former one's files
            are gone, or MLflow cannot be reached.
        RunError: MLflow refused the change.
    """
    registry = Registry(Home.at(home))
    with registry.changing():
        return registry.roll_back(model).number
