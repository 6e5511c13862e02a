import pytest

from tests.trainables.segmentation.data.studies import shots, videos_of
from trocar import InputError

SIX = range(1, 7)


def numbers(dataset):
    return ["".join(name[-1] for name in each) for each in videos_of(dataset).values()]


def test_stills_are_split_one_by_one_only_on_request(study):
    study.lay_out(shots(SIX), "images/x{s.video}y{s.number}.png", "masks/x{s.video}y{s.number}.png")
    with pytest.raises(InputError, match=r"--video-pattern.*--stills"):
        study.init()
    assert [len(each) for each in videos_of(study.init(stills=True)).values()] == [7, 2, 3]


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"train": "video1, VIDEO2", "val": [3], "test": "4"}, ["12", "3", "4"]),
        ({"val": ["video5"], "test": "video6"}, ["1234", "5", "6"]),
    ],
)
def test_the_user_lists_videos(study, lists, expected):
    study.lay_out(shots(SIX))
    assert numbers(study.init(**lists)) == expected


def test_the_users_list_replaces_one_of_the_datas_splits(study):
    for split, videos in {"train": [1, 2, 3], "val": [4], "test": [5]}.items():
        study.lay_out(shots(videos), split + "/{s.name}.png", split + "/{s.name}_gt.png")
    listed = study.save("../val.txt", "\ufeffvideo1\r\n\r\nvideo2\r\n")
    assert numbers(study.init(val=str(listed))) == ["34", "12", "5"]


@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        ({"val": "vidoe1"}, "--val: there is no video 'vidoe1': did you mean 'video1'"),
        ({"val": "1", "test": "video1"}, "--val and --test both list video1"),
    ],
)
def test_faulty_lists(study, lists, cause):
    study.lay_out(shots())
    with pytest.raises(InputError, match=cause):
        study.init(**lists)


@pytest.mark.parametrize(
    "line",
    [
        "{s.name}",
        "/old/images/{s.name}.png /old/masks/{s.name}.png",
        "video{s.video}",
        "{s.video}.0e+00",
    ],
)
def test_lists_in_the_folder_give_the_official_split(study, line):
    made = study.lay_out(shots(SIX))
    for split, own in {"train": made[:10], "val": made[10:]}.items():
        study.save(f"splits/{split}_list.txt", "\n".join(line.format(s=shot) for shot in own))
    assert numbers(study.init()) == ["12345", "6", ""]


def test_a_list_adds_the_split_that_the_folders_lack(study):
    for split, videos in {"train": [1, 2, 3], "test": [4]}.items():
        study.lay_out(shots(videos), split + "/{s.name}.png", split + "/{s.name}_gt.png")
    study.save("val_videos.txt", "video3")
    assert numbers(study.init()) == ["12", "3", "4"]


def test_a_video_that_the_folders_divide_is_refused(study):
    for split, own in {"train": shots()[::2], "test": shots()[1::2]}.items():
        frame, mask = (f"{split}/seq_{{s.video}}/{kind}/{{s.number}}.png" for kind in ("rgb", "gt"))
        study.lay_out(own, frame, mask)
    with pytest.raises(InputError, match=r"seq_1 is in test .* and train .*--resplit"):
        study.init()
    assert sum(map(len, videos_of(study.init(resplit=True)).values())) == 4


def test_links_are_followed_once_and_broken_ones_are_named(study, said):
    names = ("video{s.video}/{s.number}.png", "video{s.video}/{s.number}_mask.png")
    study.lay_out(shots(), *names)
    study.lay_out(shots([5, 6]), *(f"../disk/{name}" for name in names))
    links = {"video5": "../disk/video5", "latest": "video4", "video7": "../unmounted", "me": "me"}
    for name, target in (links | {"up": "..", "video1/top": ".."}).items():
        (study.root / name).symlink_to(target)
    dataset = study.init()
    assert sorted(frame.video for frame, _ in dataset.samples) == sorted(
        [f"video{n}" for n in range(1, 6)] * 2
    )
    told = said()
    for part in ("video7 leads to ../unmounted, which is missing", "link up, which leads back"):
        assert part in told


def test_a_link_beside_its_own_folder_is_no_second_kind_of_mask(study):
    study.lay_out(shots())
    (study.root / "labels").symlink_to("masks")
    assert len(study.init().samples) == 8


def test_frames_without_masks_need_a_decision(study):
    study.lay_out(shots(frames=3))
    (study.root / "masks/video2_1.png").unlink()
    with pytest.raises(InputError, match=r"labels \(images/video2_1\.png\).*--unlabelled skip"):
        study.init()
    assert len(study.init(unlabelled="skip").samples) == 11
    dataset = study.init(unlabelled="background", out=study.root / "again")
    pixels = {frame.image.name: facts.pixels for frame, facts in dataset.samples}
    assert pixels["video2_1.png"] == [40 * 32, 0, 0, 0]


def test_names_that_look_like_formulas_stay_text(study):
    study.lay_out(shots(), "=a/-{s.video}/{s.number}.png", "=a/-{s.video}/{s.number}_mask.png")
    study.save("labels.json", ["background", "=1+1", "@x", "a, 'b'"])
    dataset = study.init()
    assert (dataset.names[1:], dataset.samples[0][0].video) == (["=1+1", "@x", "a, 'b'"], "-1")
    tables = "".join((study.root / name).read_text() for name in ("frames.csv", "classes.csv"))
    assert not any(start + sign in tables for start in ",\n" for sign in "=-@")
