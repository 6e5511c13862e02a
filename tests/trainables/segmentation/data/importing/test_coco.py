import csv
import itertools

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks

from tests.trainables.segmentation.data.studies import (
    HEIGHT,
    NAMES,
    WIDTH,
    assert_reads,
    ids_of,
    outline,
    shots,
    videos_of,
    with_palette,
)
from trocar import InputError
from trocar_trainables.segmentation.data.dataset import load_dataset
from trocar_trainables.segmentation.data.settings import SegmentationData


def pentagon(left, top, right, bottom):
    """A rectangle with a fifth corner on its side, so that it is not taken for a box."""
    return [*outline(left, top, right, bottom), left, top + 1]


def packed(region):
    runs = coco_masks.encode(np.asfortranarray(region, np.uint8))
    return {"size": runs["size"], "counts": runs["counts"].decode()}


def listed(region):
    runs = [len(list(run)) for _, run in itertools.groupby(region.T.ravel())]
    return {"size": list(region.shape), "counts": runs}


def coco(made, ids=(1, 2, 3), file="{s.name}.png"):
    """Shapes are polygons, packed runs and lists of runs in turn. The last are crowds."""
    images, annotations = [], []
    for number, shot in enumerate(made):
        name = file.format(s=shot)
        images.append({"id": number, "file_name": name, "width": WIDTH, "height": HEIGHT})
        for label, *box in shot.boxes:
            region, form = shot.labels == label, len(annotations) % 3
            shape = [[pentagon(*box)], packed(region), listed(region)][form]
            own = {"image_id": number, "category_id": ids[label - 1], "iscrowd": form // 2}
            annotations.append(own | {"segmentation": shape})
    categories = [{"id": n, "name": name} for n, name in zip(ids, NAMES[1:], strict=True)]
    return {"images": images, "annotations": annotations, "categories": categories}


@pytest.mark.parametrize(
    ("ids", "background"), [((1, 2, 3), 0), ((0, 1, 2), 3), ((300, 7, 255), 0)], ids=str
)
def test_all_three_forms_keep_their_pixels_and_ids(study, ids, background):
    made = study.lay_out(shots(), "any/where/{s.name}.PNG", None)
    written = "C:\\Users\\me\\{s.name}.png"
    study.save("export/result.JSON", coco(made, ids, written), encoding="utf-8-sig")
    before = set(study.root.rglob("*"))
    dataset = study.init(out=study.root.parent / "work")
    assert_reads(dataset, made)
    assert ids_of(dataset) == dict(zip(NAMES, (background, *ids), strict=True))
    assert set(study.root.rglob("*")) == before


def test_files_for_each_split_are_matched_by_class_name_and_keep_their_videos(study):
    parts = {"train2017": range(1, 8), "val2017": [8]}
    made = []
    for (name, videos), ids in zip(parts.items(), [(1, 2, 3), (3, 1, 2)], strict=True):
        own = study.lay_out(shots(videos), f"images/{name}/video{{s.video}}/{{s.number}}.png", None)
        study.save(
            f"annotations/instances_{name}.json", coco(own, ids, "video{s.video}/{s.number}.png")
        )
        made += own
    study.save("annotations/all.json", coco(made[:4], file="video{s.video}/{s.number}.png"))
    study.save("annotations/captions.json", coco(made) | {"annotations": [{"caption": "a"}]})
    dataset = study.init()
    assert_reads(dataset, made)
    assert [len(each) for each in videos_of(dataset).values()] == [7, 1, 0]


def test_endoscapes_is_read_from_its_outlined_folders(study):
    name, made = "{s.video}_{s.number}.png", []
    for split, videos in {"train": [1, 2], "val": [3], "test": [4]}.items():
        made += (own := study.lay_out(shots(videos), f"{split}_seg/{name}", f"semseg/{name}"))
        study.save(f"{split}_seg/annotation_coco.json", coco(own, file=name))
        more = study.lay_out(shots(videos, frames=3), f"{split}/{name}", None)
        study.save(f"{split}/annotation_coco_vid.json", coco(more, file=name))
    dataset = study.init()
    assert_reads(dataset, made)
    assert videos_of(dataset) == {"train": ["1", "2"], "val": ["3"], "test": ["4"]}


def test_roboflows_project_is_no_class_and_its_splits_by_frame_are_refused(study):
    made = shots()
    for split, own in {"train": made[::2], "valid": made[1::2]}.items():
        name = "op{s.video}_mp4-{s.number}_jpg.rf.0a{s.number}b.png"
        document = coco(study.lay_out(own, f"{split}/{name}", None), file=name)
        for category in document["categories"]:
            category["supercategory"] = "my-project"
        document["categories"].insert(0, {"id": 0, "name": "my-project", "supercategory": "none"})
        study.save(f"{split}/_annotations.coco.json", document)
    with pytest.raises(InputError, match=r"divide 4 videos.*--resplit"):
        study.init()
    dataset = study.init(resplit=True)
    assert ids_of(dataset) == {name: number for number, name in enumerate(NAMES)}
    assert {frame.video for frame, _ in dataset.samples} == {"op1", "op2", "op3", "op4"}


def test_overlaps_boxes_and_frames_without_shapes(study, said):
    made = study.lay_out(shots(), mask=None)
    document = coco(made)
    document["categories"].append({"id": 9, "name": "gauze"})
    document["annotations"] = [each for each in document["annotations"] if each["image_id"] > 2] + [
        {"image_id": 0, "category_id": 2, "segmentation": [pentagon(4, 4, 8, 8)]},
        {"image_id": 0, "category_id": 1, "segmentation": [outline(0, 0, 20, 20), [1, 1, 9, 9]]},
        {"image_id": 0, "category_id": 3, "segmentation": pentagon(15, 15, 25, 25)},
        {"image_id": 0, "category_id": 2, "segmentation": [], "bbox": [30, 0, 5, 5]},
        {"image_id": 0, "category_id": 9, "bbox": [30, 10, 5, 5]},
        {"image_id": 1, "category_id": 2, "bbox": [30, 0, 5, 5]},
    ]
    study.save("a.json", document)
    first, bare = np.full((2, HEIGHT, WIDTH), "background", object)
    first[:20, :20], first[4:8, 4:8], first[15:25, 15:25] = "liver", "hook", "fat"
    first[:5, 30:35] = None
    assert_reads(study.init(unlabelled="background"), [first, bare, *made[3:]])
    told = said()
    for part in ("lines: gauze", "Kept 1 frame without labels", "lines: images/video1_1.png"):
        assert part in told
    assert_reads(study.init(unlabelled="skip", out=study.root / "again"), [first, *made[3:]])


def cut_runs(document):
    document["annotations"][1]["segmentation"]["counts"] = "01"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda d: d["images"][0].update(file_name="gone.png"), "no image for gone.png.*--images"),
        (lambda d: d["images"][0].update(id=1), "share an id"),
        (lambda d: d["images"][0].pop("file_name"), r"images\.0\.file_name: Field required"),
        (lambda d: d["annotations"][0].update(category_id=8), "category_id 8"),
        (lambda d: d["annotations"][0].update(segmentation=[[0, 0, 1e9, 0, 5, 5]]), "coordinates"),
        (lambda d: d["annotations"][2]["segmentation"]["counts"].pop(), "do not add up"),
        (lambda d: d["annotations"][2]["segmentation"].update(size=[4, 4]), r"size \[4, 4\]"),
        (cut_runs, "run lengths|RLE"),
        (lambda d: d.update(annotations=[{"segments_info": []}]), "panoptic"),
        (lambda d: [a.pop("segmentation") for a in d["annotations"]], "outline nothing"),
    ],
)
def test_faults_are_named_and_nothing_is_written(study, spoil, cause):
    document = coco(study.lay_out(shots(), mask=None))
    spoil(document)
    study.save("a.json", document)
    with pytest.raises(InputError, match=cause):
        study.init()
    assert sorted(path.name for path in study.root.iterdir()) == ["a.json", "images"]


def test_two_annotators_files_need_a_choice(study):
    made = study.lay_out(shots(), mask=None)
    study.save("ann.json", coco(made))
    study.save("bob.json", coco(shots(seed=1)))
    with pytest.raises(InputError, match=r"ann\.json and bob\.json both list it.*--masks"):
        study.init()
    assert_reads(study.init(masks="ann.json"), made)
    study.save("ann.json", (study.root / "ann.json").read_text()[:-40])
    with pytest.raises(InputError, match=r"ann\.json: not valid JSON"):
        study.init(out=study.root / "again")


def test_endoscapes_as_coco_and_as_voc_gives_the_manifests_pixels(study, reference, tmp_path):
    source = reference / "data/endoscapes"
    rows = list(csv.DictReader((source / "frames.csv").read_text().splitlines()))[::12]
    names = [line.split(",")[1] for line in (source / "classes.csv").read_text().splitlines()[1:]]
    palette = np.random.default_rng(0).integers(1, 255, (256, 3))
    palette[255] = (224, 224, 192)
    categories = [{"id": n, "name": name} for n, name in [*enumerate(names), (255, "ignore")]]
    documents = {}
    for number, row in enumerate(rows):
        ids = np.array(Image.open(source / row["mask"]).convert("L"))
        ids[ids == 7] = 255
        image = source / row["image"]
        study.save(f"voc/SegmentationClass/{image.stem}.png", with_palette(ids, palette))
        own = documents.setdefault(row["split"], {"images": [], "annotations": []})
        own["images"].append({"id": number, "file_name": image.name})
        own["annotations"] += [
            {"image_id": number, "category_id": each, "segmentation": packed(ids == each)}
            for each in np.unique(ids[ids > 0]).tolist()
        ]
        for place in ("voc/JPEGImages", "coco/images"):
            (study.root / place).mkdir(parents=True, exist_ok=True)
            (study.root / place / image.name).symlink_to(image)
    for split, own in documents.items():
        study.save(f"coco/{split}.json", own | {"categories": categories[1:]})
        stems = (each["file_name"].removesuffix(".jpg") for each in own["images"])
        study.save(f"voc/ImageSets/Segmentation/{split}.txt", "\n".join(stems))
    lines = (f"{name}:{r},{g},{b}::" for name, (r, g, b) in zip(names, palette, strict=False))
    study.save("voc/labelmap.txt", "\n".join(lines))
    study.save("own/classes.csv", (source / "classes.csv").read_text())
    lines = (f"{source / r['image']},{source / r['mask']},{r['video']},{r['split']}" for r in rows)
    study.save("own/frames.csv", "\n".join(["image,mask,video,split", *lines]))

    def contents(dataset):
        found = {f.image.name: (f.video, f.split, facts.pixels) for f, facts in dataset.samples}
        return dataset.names, found

    root = study.root
    expected = load_dataset(SegmentationData(root=root / "own", ignore=[7, 255]), tmp_path / "c")
    for study.root in (root / "coco", root / "voc"):
        found = study.init(video_pattern=r"(\d+)_", unlabelled="background")
        assert contents(found) == contents(expected)
