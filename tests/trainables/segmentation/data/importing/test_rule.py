"""The user's option comes first, then what the files declare, then names. Otherwise `init` asks."""

import base64
import io
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.trainables.segmentation.data.importing.test_coco import coco, pentagon
from tests.trainables.segmentation.data.importing.test_shapes import cvat, labelme
from tests.trainables.segmentation.data.studies import (
    COLORS,
    HEIGHT,
    NAMES,
    WIDTH,
    assert_reads,
    ids_of,
    outline,
    shots,
)
from trocar import InputError

SIX = range(1, 7)


def groups(dataset, made):
    """The shots' own videos that `init` has put under each name."""
    videos, found = {shot.rgb.tobytes(): shot.video for shot in made}, {}
    for frame, _ in dataset.samples:
        found.setdefault(frame.video, set()).add(videos[dataset.read_frame(frame).tobytes()])
    return sorted(map(sorted, found.values()))


def lay_out(study, name):
    """Six videos of four frames. Videos 1 and 2 are of patient 0, and so on."""
    made = shots(SIX, frames=4)
    for shot in made:
        patient, part = divmod(shot.video - 1, 2)
        path = name.format(v=shot.video, n=shot.number, p=patient, part=part, odd=shot.number % 2)
        study.save(f"images/{path}.png", shot.rgb)
        study.save(f"masks/{path}.png", shot.labels)
    return made


EACH, PAIRS = [[video] for video in SIX], [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("video{v}/patient{p}_{v}_{n}", PAIRS),
        ("video{v}_patient{p}_{n}", PAIRS),
        ("patient{p}/video{part}_{n}", PAIRS),
        ("op{p}_clip{part}/{n}", PAIRS),
        ("A{p}_clip{part}/{n}", PAIRS),
        ("video{p}_pt{part}/{n}", PAIRS),
        ("clip{v}_chole{p}/{n}", PAIRS),
        ("surgery{v}_patient{p}/{n}", PAIRS),
        ("seq{v}_video{p}_{n}", PAIRS),
        ("batch{p}/video{v}_{n}", EACH),
        ("annotator{odd}/video{v}_{n}", EACH),
        ("{v}/cam{odd}_{n}", EACH),
        ("video{v}/clip{odd}/{n}", EACH),
        ("{v}/frame_{n}", EACH),
    ],
)
def test_an_operation_stays_whole(study, name, expected):
    made = lay_out(study, name)
    assert groups(study.init(), made) == expected


@pytest.mark.parametrize(
    "name",
    [
        "batch{n}/A{v}_{n}",
        "batch{odd}/{v}{n}",
        "{odd}/A{v}_{n}",
        "{p}/A{v}_{n}",
        "day{odd}/video{v}_{n}",
        "seq_{odd}/video{v}_{n}",
        "P{p}/video{v}_{n}",
        "P{p}/video{part}/{n}",
        "seq_{v}/A{p}_{v}{n}",
        "A{p}_{part}/{n}",
        "P{p}_video{v}_{n}",
        "chole{p}_seq{part}/{n}",
        "week{odd}/{v}/{n}",
        "patient1/video{v}/{n}",
        "video1_clip{v}/{n}",
    ],
)
def test_names_and_folders_that_disagree_are_put_to_the_user(study, name):
    lay_out(study, name)
    with pytest.raises(InputError, match="--video-pattern"):
        study.init()


def test_a_patient_in_two_splits_is_refused_however_the_frames_are_counted(study):
    for split, seed in (("train", 0), ("test", 1)):
        place = split + "/patient{s.video}/{s.number}"
        study.lay_out(shots(seed=seed), f"{place}.png", f"{place}_mask.png")
    with pytest.raises(InputError, match=r"divide 4 videos.*--resplit"):
        study.init()


@pytest.mark.parametrize(
    ("file", "expected"),
    [("seq{s.number}_{s.video}.png", EACH), ("patient{p}/{s.video}_{s.number}.png", PAIRS)],
)
def test_cocos_videos_outrank_names_unless_those_join_them(study, file, expected):
    made = shots(SIX)
    document = coco(made)
    for shot, image in zip(made, document["images"], strict=True):
        image |= {"file_name": file.format(s=shot, p=(shot.video - 1) // 2), "video_id": shot.video}
        study.save(image["file_name"], shot.rgb)
    study.save("a.json", document)
    assert groups(study.init(), made) == expected


@pytest.mark.parametrize(("source", "expected"), [("A{v}.mp4", EACH), ("A{p}_part{v}.mp4", PAIRS)])
def test_cvats_tasks_name_their_videos(study, source, expected):
    made = shots(SIX)
    text = cvat(made).replace(' subset="Train"', "").replace(' subset="Test"', "")
    for number, shot in enumerate(made):
        study.save(f"images/frame_{number}.png", shot.rgb)
        text = text.replace(f'{shot.name}.png"', f'frame_{number}" task_id="{shot.video}"')
    sources = {v: source.format(v=v, p=(v - 1) // 2) for v in SIX}
    tasks = "".join(f"<task><id>{v}</id><source>{sources[v]}</source></task>" for v in SIX)
    study.save("annotations.xml", text.replace("<project>", f"<project><tasks>{tasks}</tasks>"))
    assert groups(study.init(), made) == expected


@pytest.mark.parametrize(
    ("name", "listed"),
    [
        ("class_to_color.json", {"liver": [1] * 3, "hook": [2] * 3, "fat": [3] * 3, "x": [4] * 3}),
        ("classes.csv", "name,grey\nbackground,0\nfat,3\nliver,1\nhook,2"),
        ("classes.csv", "name,code\nbackground,0\nfat,3\nliver,1\nhook,2"),
        ("labels.json", [{"name": NAMES[n], "id": 3 - n, "mask_value": n} for n in range(4)]),
        ("labels.json", [{"name": NAMES[n], "id": 3 - n, "grey": n} for n in range(4)]),
        ("labels.json", {"names": NAMES[::-1], "values": [3, 2, 1, 0]}),
        ("labels.txt", "fat (3)\nliver (1)\nhook (2)"),
    ],
    ids=["colours", "greys", "any heading", "value", "id and grey", "two lists", "brackets"],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_a_declared_value_outranks_the_place_in_a_list(study, name, listed, channels):
    made = study.lay_out(shots(), paint=lambda s: np.dstack([s.labels] * channels).squeeze())
    study.save(name, listed)
    assert_reads(study.init(out=study.root.parent / "work"), made)


def test_names_that_may_count_from_0_or_from_1_are_put_to_the_user(study):
    study.lay_out(shots())
    study.save("classes.txt", "liver\nhook\nfat\ngauze")
    with pytest.raises(InputError, match=r"more than one way.*--classes"):
        study.init()


def as_masks(study, made):
    study.lay_out(made, mask=None)
    study.lay_out([shot for shot in made if shot.boxes])


def as_folders(study, made):
    place = "video{s.video}/{s.number}/"
    study.lay_out(made, place + "raw.png", None)
    study.lay_out([shot for shot in made if shot.boxes], place + "raw.png", place + "mask.png")


def as_voc(study, made, every=False):
    study.lay_out(made, "JPEGImages/{s.name}.png", None)
    for shot in (shot for shot in made if shot.boxes or every):
        study.save(f"SegmentationClass/{shot.name}.png", COLORS[shot.labels])
    lines = (f"{name}:{r},{g},{b}::" for name, (r, g, b) in zip(NAMES, COLORS, strict=True))
    study.save("labelmap.txt", "\n".join(lines))


def as_cvat_masks(study, made):
    as_voc(study, made, every=True)


def as_coco(study, made):
    study.save("a.json", coco(study.lay_out(made, mask=None)))


def as_labelme(study, made):
    for shot in study.lay_out(made, "{s.name}.png", None):
        if shot.boxes:
            study.save(f"{shot.name}.json", labelme(shot))


def as_yolo(study, made, row=lambda box: pentagon(*box)):
    for shot in study.lay_out(made, mask=None):
        lines = (
            " ".join(map(str, [label - 1, *(np.reshape(row(box), (-1, 2)) / (WIDTH, HEIGHT)).flat]))
            for label, *box in shot.boxes
        )
        study.save(f"labels/{shot.name}.txt", "\n".join(lines))
    study.save("data.yaml", {"names": NAMES[1:]})


def as_supervisely(study, made, kind="polygon"):
    classes = [{"title": name, "id": 900 + n} for n, name in enumerate(NAMES[1:])]
    study.save("meta.json", {"classes": classes})
    for shot in study.lay_out(made, "ds0/img/{s.name}.png", None):
        objects = [
            {
                "classTitle": NAMES[label],
                "geometryType": kind,
                "points": {"exterior": np.reshape(outline(x, y, r - 1, b - 1), (4, 2)).tolist()},
            }
            for label, x, y, r, b in shot.boxes
        ]
        document = {"size": {"width": WIDTH, "height": HEIGHT}, "objects": objects}
        study.save(f"ds0/ann/{shot.name}.png.json", document)


FORMATS = [
    as_masks,
    as_folders,
    as_voc,
    as_cvat_masks,
    as_coco,
    as_labelme,
    as_yolo,
    as_supervisely,
]


def are_marked(dataset):
    black = dataset.names.index("background" if "background" in dataset.names else "class 0")
    return sorted(str((dataset.read_mask(f) != black).tolist()) for f, _ in dataset.samples)


@pytest.mark.parametrize("write", FORMATS)
def test_the_user_says_what_frames_without_labels_are(study, write):
    made = [replace(shot, boxes=[]) if shot.number == 2 else shot for shot in shots(frames=3)]
    write(study, made)
    labelled = [shot for shot in made if shot.boxes]
    for meaning, expected in (("skip", labelled), ("background", made)):
        dataset = study.init(unlabelled=meaning, out=study.root.parent / meaning)
        assert are_marked(dataset) == sorted(str((s.labels > 0).tolist()) for s in expected)
    if write in (as_voc, as_labelme):  # These declare it, by having no file for such a frame.
        assert len(study.init().samples) == len(labelled)
    else:
        with pytest.raises(InputError, match=r"4 frames without labels.*--unlabelled"):
            study.init()


@pytest.mark.parametrize("write", FORMATS)
def test_the_user_says_that_all_is_one_class(study, write):
    write(study, made := shots())
    dataset = study.init(same_class=True)
    assert len(dataset.names) == 2
    assert are_marked(dataset) == sorted(str((shot.labels > 0).tolist()) for shot in made)


def test_frames_in_annotations_that_were_left_out_never_become_background(study):
    as_coco(study, made := shots())
    boxes = coco(study.lay_out(shots([9]), mask=None))
    study.save("b.json", boxes | {"annotations": [{"image_id": 0, "bbox": [1, 1, 5, 5]}]})
    assert_reads(study.init(unlabelled="background"), made)


@pytest.mark.parametrize("levels", [[0, 50, 100, 255], [0, 1, 2, 3]], ids=str)
def test_instances_are_one_class_whatever_a_list_says(study, levels):
    made = study.lay_out(shots(), paint=lambda shot: np.array(levels, np.uint8)[shot.labels])
    study.save("classes.txt", "background\ninstrument")
    found = are_marked(study.init(same_class=True))
    assert found == sorted(str((shot.labels > 0).tolist()) for shot in made)


def test_masks_that_are_called_instances_are_put_to_the_user(study):
    study.lay_out(shots(), mask="masks/{s.name}_instances.png")
    with pytest.raises(InputError, match="--same-class"):
        study.init()


def yolo_keypoints(study, made):
    as_yolo(study, made, lambda box: [20, 16, 10, 10, *outline(*box)])
    study.save("data.yaml", {"names": NAMES[1:], "kpt_shape": [4, 2]})


def yolo_keypoints_with_flags(study, made):
    as_yolo(study, made, lambda box: [20, 16, 10, 10, *box[:2], 2 * WIDTH, *box[2:], 2 * HEIGHT])


def yolo_turned_boxes(study, made):
    as_yolo(study, made, lambda box: np.add(outline(*box), [1, 0, 0, 1, -1, 0, 0, -1]))


def coco_boxes_as_polygons(study, made):
    document = coco(study.lay_out(made, mask=None))
    for each in document["annotations"]:
        each["segmentation"] = [outline(1, 1, 9, 9)]
    study.save("a.json", document)


def labelme_rectangles(study, made):
    for shot in study.lay_out(made, "{s.name}.png", None):
        shapes = [each | {"shape_type": "rectangle"} for each in labelme(shot)["shapes"]]
        study.save(f"{shot.name}.json", labelme(shot, shapes=shapes))


def supervisely_rectangles(study, made):
    as_supervisely(study, made, "rectangle")


@pytest.mark.parametrize(
    "write",
    [
        *(yolo_keypoints, yolo_keypoints_with_flags, yolo_turned_boxes),
        *(coco_boxes_as_polygons, labelme_rectangles, supervisely_rectangles),
    ],
)
def test_annotations_that_outline_nothing_are_refused(study, write):
    write(study, shots())
    with pytest.raises(InputError, match="outline nothing"):
        study.init()


def test_yolos_class_0_is_no_background_without_a_list(study):
    as_yolo(study, shots())
    (study.root / "data.yaml").unlink()
    assert ids_of(study.init()) == {"class 0": 0, "class 1": 1, "class 2": 2, "background": 3}


@pytest.mark.parametrize("text", ["names:\n\t0: liver", "names:\xa0[a]\nnc: 1", "```\nnames: [a]"])
def test_yolos_broken_list_is_refused_and_other_broken_yaml_is_not(study, text):
    as_yolo(study, shots())
    study.save("run.yaml", "seed:\n\t1: 2")
    study.save("data.yaml", text)
    with pytest.raises(InputError, match=r"data\.yaml: "):
        study.init()
    study.save("data.yaml", {"names": NAMES[1:]})
    assert ids_of(study.init())[NAMES[1]] == 0


def test_two_formats_in_one_folder_are_put_to_the_user(study):
    as_coco(study, shots())
    as_yolo(study, other := [replace(shot, boxes=shot.boxes[:1]) for shot in shots()])
    with pytest.raises(InputError, match=r"--format coco\|yolo"):
        study.init()
    with pytest.raises(InputError, match="did you mean 'yolo'"):
        study.init(format="yolov8")
    with pytest.raises(InputError, match="no labelled frame for --format cvat"):
        study.init(format="cvat")
    assert_reads(study.init(format="yolo"), other)


def test_superviselys_holes_and_bitmaps_and_the_smaller_on_top(study):
    as_supervisely(study, made := shots())
    patch, file = Image.fromarray(np.eye(3, dtype=np.uint8)), io.BytesIO()
    patch.putpalette([0, 0, 0, 255, 255, 255])
    patch.save(file, "PNG", transparency=0)
    bitmap = {"data": base64.b64encode(zlib.compress(file.getvalue())).decode(), "origin": [5, 2]}
    outer, hole = (
        np.reshape(outline(*b), (4, 2)).tolist() for b in ((0, 0, 19, 19), (9, 9, 12, 12))
    )
    ring = {"exterior": outer, "interior": [hole]}
    objects = [
        {"classTitle": "hook", "geometryType": "bitmap", "bitmap": bitmap},
        {"classTitle": "liver", "geometryType": "polygon", "points": ring},
    ]
    size = {"width": WIDTH, "height": HEIGHT}
    study.save("ds0/ann/video1_0.png.json", {"size": size, "objects": objects})
    first = np.full((HEIGHT, WIDTH), "background", object)
    first[:20, :20], first[9:13, 9:13], first[[2, 3, 4], [5, 6, 7]] = "liver", "background", "hook"
    dataset = study.init()
    assert_reads(dataset, [first, *made[1:]])
    assert ids_of(dataset) == {name: number for number, name in enumerate(NAMES)}


def test_superviselys_faulty_files_are_named(study, said):
    as_supervisely(study, shots())
    file = study.root / "ds0/ann/video1_0.png.json"
    file.write_text(file.read_text().replace("classTitle", "title"))
    with pytest.raises(InputError, match=r"video1_0.png.json: objects.0.classTitle"):
        study.init()
    file.write_text("")
    assert len(study.init().samples) == 7
    assert "empty files: ds0/ann/video1_0.png.json" in said()


def test_in_coco_a_small_shape_that_crosses_a_large_one_is_on_top(study):
    made = [replace(shot, boxes=[(1, 2, 2, 30, 30), (2, 10, 12, 36, 16)]) for shot in shots()]
    document = coco(study.lay_out(made, mask=None))
    for hook, liver in zip(*(document["annotations"][start::2] for start in (0, 1)), strict=True):
        hook |= {"category_id": 2, "segmentation": [pentagon(10, 12, 36, 16)]}
        liver |= {"category_id": 1, "segmentation": [pentagon(2, 2, 30, 30)]}
    study.save("a.json", document)
    assert_reads(study.init(), made)
