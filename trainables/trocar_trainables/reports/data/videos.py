"""What the formats without a folder for each domain share."""

from collections.abc import Callable, Iterator, Mapping

from trocar_trainables.reports.data.settings import ReportsData
from trocar_trainables.wording import suggest


def find_videos(
    data: ReportsData, known: Mapping[str, str], key: Callable[[str], str], problems: list[str]
) -> Iterator[tuple[str, str, str]]:
    """The domain, split and name of each video that the space lists.

    Args:
        data: The space's data.
        known: The names of the videos that there are, each under its `key`.
        key: Gives the same for all ways to write one video's name.
        problems: Is extended by what is wrong with the lists.
    """
    listed: dict[str, str] = {}
    for domain, split, name in data.listed():
        place = f"data.{domain}.{split}"
        if (video := known.get(key(name))) is None:
            hint = suggest(name, list(known.values())[:100])
            problems.append(f"{place}: {data.root} has no video {name!r}: {hint}")
        elif video in listed:
            problems.append(
                f"the video {video} is listed in {listed[video]} and in {place}. A video belongs "
                "to one split: remove it from the other."
            )
        else:
            listed[video] = place
            yield domain, split, video
