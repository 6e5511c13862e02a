"""labelme's, CVAT's and YOLO's shapes."""

import base64
import itertools

import numpy as np
import pytest

from tests.trainables.segmentation.data.studies import (
    COLORS,
    HEIGHT,
    NAMES,
    WIDTH,
    assert_reads,
    ids_of,
    names_in,
    outline,
    shots,
    videos_of,
    with_palette,
)
from trocar import InputError


def labelme(shot, **changes):
    shapes = [
        {
            "label": NAMES[label],
            "points": np.reshape(outline(left, top, right - 1, bottom - 1), (4, 2)).tolist(),
            "shape_type": "polygon",
        }
        for label, left, top, right, bottom in shot.boxes
    ]
    return {"shapes": shapes, "imagePath": f"..\\frames\\{shot.name}.png"} | changes


def test_labelme_finds_frames_elsewhere_or_inside_its_files(study, said):
    made = study.lay_out(shots(frames=3), "frames/{s.name}.png", None)
    for shot in made[1:]:
        file = study.root / f"frames/{shot.name}.png"
        inside = base64.b64encode(file.read_bytes()).decode() if shot.number else None
        study.save(f"json/{shot.name}.json", labelme(shot, imageData=inside))
        if shot.number == 2:
            file.unlink()
    study.save("labels.txt", "__ignore__\n_background_\nfat\nliver\nhook\n")
    dataset = study.init()
    assert ids_of(dataset) == {"_background_": 0, "fat": 1, "liver": 2, "hook": 3}
    assert_reads(dataset, [np.where(s.labels, s.names, "_background_") for s in made[1:]])
    assert np.array_equal(dataset.read_frame(dataset.samples[1][0]), made[2].rgb)
    assert "Left out 1 frame without labels (frames/video1_0.png)" in said()


def test_labelmes_other_shapes(study, said):
    made = study.lay_out(shots(), "{s.name}.png", None)
    for shot in made:
        study.save(f"{shot.name}.json", labelme(shot))
    patch = study.save("../patch.png", np.eye(3, dtype=np.uint8)).read_bytes()
    shapes = [
        ("Liver ", "circle", [[10, 10], [16, 10]]),
        ("__ignore__", "rectangle", [[39, 31], [30, 30]]),
        ("hook", "mask", [[9, 9], [11, 11]]),
        ("tip", "point", [[30, 5]]),
    ]
    keys, mask = ("label", "shape_type", "points"), {"mask": base64.b64encode(patch).decode()}
    own = [dict(zip(keys, each, strict=True)) | mask for each in shapes]
    study.save("video1_0.json", labelme(made[0], shapes=own))
    study.save("video1_1.json", labelme(made[1], shapes=[]))
    dataset = study.init()
    first, second = names_in(dataset)[:2]
    assert sorted(dataset.names) == ["Liver", "background", "fat", "hook"]
    assert [first[9, 9], first[9, 10], first[10, 16], first[4, 4]] == [
        "hook",
        "Liver",
        "Liver",
        "background",
    ]
    assert set(first[30:, 30:].ravel()) == {None}
    assert set(second.ravel()) == {"background"}
    assert "only boxes or lines: tip" in said()


@pytest.mark.parametrize("list_name", ["label_names.txt", "info.yaml"])
def test_labelmes_exported_ids_are_matched_by_name(study, list_name):
    made = study.lay_out(shots(), "out/{s.name}_json/img.png", None)
    for shot in made:
        order = [0, *(label for label, *_ in shot.boxes)]
        ids = sum((shot.labels == label) * n for n, label in enumerate(order)).astype(np.uint8)
        study.save(f"out/{shot.name}_json/label.png", with_palette(ids, COLORS))
        study.save(f"out/{shot.name}_json/label_viz.png", shot.rgb)
        names = [NAMES[label] for label in order]
        listed = "\r\n".join(names) if list_name.endswith("txt") else {"label_names": names}
        last = study.save(f"out/{shot.name}_json/{list_name}", listed)
    dataset = study.init(out=study.root.parent / "work")
    assert_reads(dataset, made)
    assert sorted(ids_of(dataset).values()) == [0, 1, 2, 3]
    last.unlink()
    with pytest.raises(InputError, match=r"No label_names\.txt lies beside out/video4_1_json"):
        study.init()


def cvat(made):
    images = []
    for shot in made:
        (first, *box), (second, left, top, right, bottom) = shot.boxes
        points = ";".join(f"{x},{y}" for x, y in np.reshape(outline(*box), (4, 2)))
        patch = shot.labels[top - 1 : bottom, left - 1 : right] == second
        runs = ", ".join(str(len(list(run))) for _, run in itertools.groupby(patch.ravel()))
        images.append(
            f'<image name="{shot.name}.png" subset="{"Test" if shot.video == 4 else "Train"}" '
            f'width="{WIDTH}" height="{HEIGHT}">'
            f'<polygon label="{NAMES[first]}" points="{points}" z_order="1"/>'
            f'<ellipse label="{NAMES[second]}" cx="{box[0] + 4}" cy="{box[1] + 4}" rx="3" ry="2"/>'
            f'<mask label="{NAMES[second]}" rle="{runs}" left="{left - 1}" top="{top - 1}" '
            f'width="{patch.shape[1]}" height="{len(patch)}"/></image>'
        )
    labels = "".join(
        f"<label><name>{n}</name><color>#fa32{len(n)}0</color></label>" for n in NAMES[1:]
    )
    meta = f"<meta><project><labels>{labels}</labels></project></meta>"
    return (
        f'<?xml version="1.0" encoding="utf-8"?><annotations>{meta}{"".join(images)}</annotations>'
    )


def test_cvat_for_images(study):
    made = study.lay_out(shots(), mask=None)
    study.save("annotations.xml", cvat(made))
    dataset = study.init(out=study.root.parent / "work")
    assert_reads(dataset, made)
    assert (dataset.names, dataset.classes[1].color) == (NAMES, "#fa3250")
    assert dataset.videos("test") == ["video4"]
    for text, cause in [
        (cvat(made)[:-30], "not valid XML"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><annotations>&b;</annotations>', "not valid XML"),
        ("<annotations><track/></annotations>", "holds tracks"),
        (cvat(made).replace('rle="', 'rle="1, '), "do not add up"),
    ]:
        study.save("annotations.xml", text)
        with pytest.raises(InputError, match=cause):
            study.init()


def test_yolo_polygons(study):
    made = shots()
    for shot in made:
        split = "valid" if shot.video == 2 else "train"
        study.save(f"{split}/images/{shot.name}.jpg", shot.rgb)
        lines = (
            " ".join(map(str, [label - 1, *(outline(*box) / np.array([WIDTH, HEIGHT] * 4))]))
            for label, *box in shot.boxes
        )
        last = study.save(f"{split}/labels/{shot.name}.txt", "\n".join(lines))
    study.save("data.yaml", "train: ../train/images\nnc: 3\nnames: ['liver', hook, fat]\n")
    dataset = study.init(format="yolo", out=study.root.parent / "work")
    assert_reads(dataset, made)
    assert ids_of(dataset) == {"liver": 0, "hook": 1, "fat": 2, "background": 3}
    assert videos_of(dataset)["val"] == ["video2"]
    last.write_text("7 0 0 1 0 1 1")
    with pytest.raises(InputError, match=r"video4_1\.txt, line 1: not a listed class"):
        study.init()
