"""The sizes of the splits where a manifest names none."""


def default_sizes(videos: int) -> dict[str, int]:
    """How many videos each split gets where a manifest names none. Stored sweeps rely on it."""
    val, test = max(round(0.2 * videos), min(3, videos // 3), 1), round(0.15 * videos)
    return {"train": videos - val - test, "val": val, "test": test}
