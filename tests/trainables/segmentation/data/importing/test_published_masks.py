"""The layouts of mask files that tools and public data sets use."""

import csv
import re

import numpy as np
import pytest

from tests.trainables.segmentation.data.studies import (
    COLORS,
    NAMES,
    assert_reads,
    ids_of,
    shots,
    videos_of,
    with_palette,
)
from trocar import InputError

NUMBERED = {name: number for number, name in enumerate(NAMES)}


def labelmap(order, colors=COLORS):
    lines = (f"{NAMES[n]}:{','.join(map(str, colors[n]))}::" for n in order)
    return "\n".join(["# label:color_rgb:parts:actions", *lines])


def test_voc_with_its_void_its_lists_and_frames_for_other_tasks(study, said):
    made, expected = shots(range(1, 9)), []
    palette = np.zeros((256, 3))
    palette[:4], palette[255] = COLORS, (224, 224, 192)
    for shot in study.lay_out(made, "VOC/JPEGImages/{s.name}.jpg", None)[:-2]:
        ids, names = shot.labels, shot.names
        ids[15], names[15] = 255, None
        study.save(f"VOC/SegmentationClass/{shot.name}.png", with_palette(ids, palette))
        study.save(f"VOC/SegmentationObject/{shot.name}.png", shot.labels % 2)
        expected.append(names)
    # The order of its lines is not that of the palette, so only the colours are right.
    study.save("VOC/labelmap.txt", labelmap([0, 3, 2, 1]))
    lists = {"Segmentation/train": made[:10], "Segmentation/val": made[10:12], "Main/val": made}
    for name, own in (lists | {"Segmentation/trainval": made}).items():
        study.save(f"VOC/ImageSets/{name}.txt", "\r\n".join(shot.name for shot in own))
    dataset = study.init()
    assert_reads(dataset, expected[:12])
    assert [len(each) for each in videos_of(dataset).values()] == [5, 1, 0]
    assert "Left out 2 frames that no split lists" in said()


def test_cvat_tasks_that_colour_their_classes_differently(study):
    made = shots()
    for shot in made:
        task, colors = f"task_{shot.video}", np.roll(COLORS, shot.video, axis=0)
        study.save(f"{task}/JPEGImages/frame_{shot.number}.PNG", shot.rgb)
        study.save(f"{task}/SegmentationClass/frame_{shot.number}.png", colors[shot.labels])
        study.save(f"{task}/labelmap.txt", labelmap(range(4), colors))
    dataset = study.init()
    assert_reads(dataset, made)
    assert len({frame.video for frame, _ in dataset.samples}) == 4


@pytest.mark.parametrize("labels", [NUMBERED, dict(enumerate(NAMES))], ids=["v2", "v1"])
def test_nnunet(study, labels):
    made = study.lay_out(shots(), "D1/imagesTr/{s.name}_0000.png", "D1/labelsTr/{s.name}.png")
    made += study.lay_out(shots([9]), "D1/imagesTs/{s.name}_0000.png", "D1/labelsTs/{s.name}.png")
    study.save("D1/dataset.json", {"channel_names": {"0": "R"}, "labels": labels})
    dataset = study.init(out=study.root.parent / "work")
    assert_reads(dataset, made)
    assert (ids_of(dataset), dataset.videos("test")) == (NUMBERED, ["video9"])
    study.save("D1/imagesTr/video1_0_0001.png", made[0].rgb)
    with pytest.raises(InputError, match=r"video1_0_0000.png, .*video1_0_0001.png.*--images"):
        study.init()
    assert_reads(study.init(images="*_0000.*"), made)


def test_roboflows_masks_keep_the_copies_of_a_still_together(study):
    made = shots(range(1, 7))
    for split, own in {"train": made[:10], "valid": made[10:]}.items():
        stem = split + "/p{s.video}_jpg.rf.f{s.number}e"
        study.lay_out(own, f"{stem}.jpg", f"{stem}_mask.png")
        rows = [f"{number}, {name}" for number, name in enumerate(NAMES)]
        study.save(f"{split}/_classes.csv", "\n".join(["Pixel Value, Class", *rows]))
    dataset = study.init(stills=True)
    assert_reads(dataset, made)
    assert videos_of(dataset) == {
        "train": ["p1", "p2", "p3", "p4", "p5"],
        "val": ["p6"],
        "test": [],
    }


@pytest.mark.parametrize("blank", [False, True])
def test_cholecseg8k(study, said, blank):
    made, expected = shots(), []
    names = np.array(["black background", "abdominal wall", "fat", "liver ligament", None], object)
    for shot in made:
        labels = np.pad(shot.labels[1:-1, 1:-1], 1, constant_values=4)
        greys = np.array([50, 11, 12, 5, 255], np.uint8)[labels]
        greys[1, 1], labels[1, 1] = 0, 4
        if blank and shot is made[0]:  # Its black must not be taken for the class with id 0.
            greys[:], labels[:] = 0, 4
        stem = f"video0{shot.video}/video0{shot.video}_00080/frame_{shot.number}_endo"
        study.save(f"{stem}.png", shot.rgb)
        study.save(f"{stem}_watershed_mask.png", np.dstack([greys] * 3))
        for kind in ("mask", "color_mask"):
            study.save(f"{stem}_{kind}.png", COLORS[shot.labels])
        expected.append(names[labels])
    dataset = study.init()
    assert_reads(dataset, expected)
    assert [ids_of(dataset)[name] for name in names[:4]] == [0, 1, 4, 12]
    assert "white border of one pixel" in said()


def test_endovis_2017_joins_left_and_right_and_keeps_its_test_set(study, said):
    folders = [None, "Left_Prograsp_Forceps", "Prograsp_Forceps_Right", "Maryland_Bipolar_Forceps"]
    made = study.lay_out(
        shots(), "training/instrument_dataset_{s.video}/left_frames/{s.number}.png", None
    )
    for shot in made:
        for label, *_ in shot.boxes:
            place = f"training/instrument_dataset_{shot.video}/ground_truth/{folders[label]}_labels"
            parts = (shot.labels == label) * np.arange(10, 50, dtype=np.uint8)
            study.save(f"{place}/{shot.number}.png", parts // 10 * 10)
    test = "test/instrument_dataset_1/{}/22{{s.number}}.png"
    made += study.lay_out(
        shots([5]),
        test.format("left_frames"),
        test.format("ground_truth/TypeSegmentation"),
        lambda shot: np.array([0, 2, 2, 1], np.uint8)[shot.labels],
    )
    dataset = study.init()
    names = np.array(["background", "Prograsp Forceps", "Prograsp Forceps", "Bipolar Forceps"])
    assert_reads(dataset, [names[shot.labels] for shot in made])
    assert dataset.videos("test") == ["test/instrument_dataset_1"]
    rows = csv.DictReader((study.root / "frames.csv").read_text().splitlines())
    continued = {row["video"]: row["continues"] for row in rows if row["continues"]}
    assert continued == {"test/instrument_dataset_1": "instrument_dataset_1"}
    assert "continue a training video" in said()
    assert len(videos_of(study.init(resplit=True, out=study.root / "again"))["train"]) == 2


def test_endovis_2018_has_other_recordings_under_the_same_names(study):
    made = []
    for place, own in {"release_1": shots(), "test_data": shots([1, 2], seed=1)}.items():
        split = "train/" * (place == "release_1") + place + "/seq_{s.video}"
        frame, mask = (
            f"{split}/{kind}/frame00{{s.number}}.png" for kind in ("left_frames", "labels")
        )
        made += study.lay_out(own, frame, mask, lambda shot: COLORS[shot.labels])
        study.lay_out(own, frame.replace("left", "right"), None)
    listed = [
        {"name": name, "color": [*COLORS[n].tolist(), 128], "classid": 10 - n}
        for n, name in enumerate(NAMES)
    ]
    study.save("train/release_1/labels.json", listed)
    dataset = study.init()
    assert_reads(dataset, made)
    assert ids_of(dataset) == {name: 10 - n for name, n in NUMBERED.items()}
    assert dataset.videos("test") == ["test/seq_1", "test/seq_2"]


@pytest.mark.parametrize(
    ("frame", "mask", "options"),
    [
        ("images/{s.name}.jpg", "masks/{name}/{s.name}.png", {}),
        ("images/{s.name}.jpg", "{name}_masks/{s.name}.jpg", {}),
        ("images/{s.name}.jpg", "masks/{s.name}_{name}.png", {}),
        ("{s.video}/image0{s.number}.png", "{s.video}/mask0{s.number}_{name}.png", {}),
        ("{s.name}/image.png", "{s.name}/masks/{name}.png", {}),
        ("images/{s.name}.jpg", "{name}/{s.name}.png", {"images": "images"}),
    ],
)
def test_a_mask_for_each_class(study, frame, mask, options):
    made = study.lay_out(shots(), frame, None)
    for shot in made:
        for label, *_ in shot.boxes:
            pixels = shot.white * (shot.labels == label)
            study.save(mask.format(s=shot, name=NAMES[label]), pixels, quality=90)
    assert_reads(study.init(**options), made)


def test_numbered_classes_with_a_white_border(study):
    made = study.lay_out(shots(frames=4), mask=None)
    expected = [
        np.array(["background", "organ 1", "organ 2", "organ 3"], object)[s.labels] for s in made
    ]
    for shot, names in zip(made, expected, strict=True):
        names[[0, -1]] = names[:, [0, -1]] = None
        for label in (1, 2, 3):
            inside = (shot.labels == label)[1:-1, 1:-1]
            study.save(f"masks/{shot.name}_organ{label}.png", np.pad(inside, 1, constant_values=1))
    assert_reads(study.init(), expected)


def test_the_right_kidney_is_not_the_right_cameras(study):
    made = study.lay_out(shots(), "left_frames/{s.name}.png", None)
    study.lay_out(made, "right_frames/{s.name}.png", None)
    names = np.array(["background", "left kidney", "right kidney", "fat"])
    for shot in made:
        for label in (1, 2, 3):
            study.save(f"masks/{names[label]}/{shot.name}.png", shot.labels == label)
    assert_reads(study.init(), [names[shot.labels] for shot in made])


def test_of_overlapping_class_masks_the_smaller_is_on_top(study):
    made = study.lay_out(
        shots(), mask="masks/left kidney/{s.name}.png", paint=lambda s: s.white | 255
    )
    study.lay_out(made, mask="masks/cyst/{s.name}.png", paint=lambda shot: shot.white)
    assert_reads(study.init(), [np.where(shot.labels, "cyst", "left kidney") for shot in made])


@pytest.mark.parametrize("kinds", [("ann", "bob"), ("color", "instance")])
def test_several_masks_of_the_same_things_are_no_classes(study, kinds):
    for kind in kinds:
        made = study.lay_out(shots(), mask=f"masks/{kind}/{{s.name}}.png")
    with pytest.raises(InputError, match=rf"several kinds of mask \({kinds[0]}.*--masks"):
        study.init()
    assert len(study.init(masks=f"{kinds[0]}/*").samples) == len(made)


@pytest.mark.parametrize(
    "place",
    [
        "{organ}/{s.video}/{kind}{s.number}",
        "{kind}s/{organ}/{s.name}",
        "0{n}_{organ}/{kind}s/{s.name}",
        "{kind}s/{organ}_{s.name}",
    ],
)
def test_folders_that_each_label_their_own_organ_are_refused(study, place):
    for n, organ in enumerate(["liver", "right_spleen"]):
        frame, mask = (
            place.replace("{organ}", organ).replace("{kind}", kind).replace("{n}", str(n)) + ".png"
            for kind in ("image", "mask")
        )
        study.lay_out(shots(seed=n), frame, mask, lambda shot: shot.white)
    with pytest.raises(InputError, match=r"liver.* \w*spleen.* each have their own") as caught:
        study.init()
    one = re.search("--images '(.*?)'", str(caught.value))[1]
    pattern = r"video\d|/\d/"
    only = study.init(images=one, video_pattern=f"({pattern})", out=study.root.parent / "one")
    assert len(only.samples) == 8
    assert len(study.init(same_class=True, video_pattern=f"({pattern})").samples) == 16


def test_folders_for_hospitals_are_not_taken_for_organs(study):
    for n, place in enumerate(["hospital_north", "hospital_south"]):
        own = shots([2 * n, 2 * n + 1])
        study.lay_out(own, place + "/{s.name}.png", place + "/{s.name}_gt.png", lambda s: s.white)
    assert len(study.init().samples) == 8


@pytest.mark.parametrize(
    ("frame", "mask", "options"),
    [
        ("train/{s.name}.png", "trainannot/{s.name}.png", {}),
        ("images/{s.name}_gt_x.png", "masks/{s.name}_gt_x.png", {}),
        ("photos/{s.name}_rgb8.png", "gt/{s.name}_ids.png", {}),
        ("A1/{s.name}.png", "A2/{s.name}.png", {"images": "A1/*", "masks": "./A2/*.png"}),
        ("in/{s.video}/{s.number}.png", "out/{s.video}/0{s.number}.png", {"masks": "out/*"}),
        ("a/b{s.video}/{s.name}.png", "c/{s.name}_0.png", {"images": "a/**/*.png", "masks": "c"}),
    ],
)
def test_parallel_folders(study, frame, mask, options):
    made = study.lay_out(shots(), frame, mask)
    study.save("classes.txt", "\n".join(NAMES))
    dataset = study.init(**options)
    assert_reads(dataset, made)
    assert all(
        np.array_equal(dataset.read_frame(f), s.rgb)
        for (f, _), s in zip(dataset.samples, made, strict=True)
    )


def test_folders_with_unknown_names_are_listed_with_the_flags(study):
    study.lay_out(shots(), "echt/{s.name}.png", "gemalt/{s.name}.png")
    with pytest.raises(InputError, match=r"echt/\* \(8\), gemalt/\* \(8\).*--images GLOB"):
        study.init()
    with pytest.raises(InputError, match=r"--masks malt/\* matches no file"):
        study.init(masks="malt/*")
