import base64
import csv
import io
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from tests.programs import REPOSITORY
from tests.trainables.media.test_video import without_rate
from tests.trainables.segmentation.scenes import (
    IDS,
    NAMES,
    contents,
    context_of,
    pipeline_of,
    rewrite,
)
from trocar_trainables import InputError
from trocar_trainables.common.recognition import frame_digest
from trocar_trainables.exports import ModelInfo, load_predictor
from trocar_trainables.media.images import read_frame
from trocar_trainables.segmentation.inference.predictor import encode_png
from trocar_trainables.segmentation.pipeline import Segmentation

STANDALONE = """
import json, pathlib, sys
sys.modules["trocar_trainables"] = None
from predictor import Predictor
print(json.dumps(Predictor(pathlib.Path.cwd()).probe()))
"""


def train_and_export(context, directory, epochs, **params):
    pipeline = pipeline_of(context, **params)
    metrics = [pipeline.step() for _ in range(epochs)][-1]
    pipeline.export(directory)
    return directory, metrics


@pytest.fixture(scope="module")
def trained(context, tmp_path_factory):
    return train_and_export(context, tmp_path_factory.mktemp("upernet"), 25, resolution=[64, 40])


@pytest.fixture(scope="module")
def export(trained):
    return trained[0]


@pytest.fixture(scope="module")
def ensemble(context, export, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ensemble")
    head = {"name": "ocr", "width": 8}
    other, _ = train_and_export(context, folder / "ocr", 2, head=head, resolution=[64, 40])
    Segmentation.ensemble([export, other], folder / "both")
    return folder / "both"


def test_evaluation_repeats_the_validation_scores(context, trained):
    export, metrics = trained
    assert metrics["val/miou"] > 0.6
    evaluation = Segmentation.evaluate(export, context, "val")
    expected = {name: value for name, value in metrics.items() if "iou" in name}
    assert {name: evaluation.metrics[name] for name in expected} == pytest.approx(
        expected, abs=1e-3
    )
    assert evaluation.by_class == {name: evaluation.metrics[f"val/iou/{name}"] for name in NAMES}
    assert {name: set(each) for name, each in evaluation.without_video.items()} == {
        name: {"c", "d", "e"} for name in evaluation.metrics
    }


def test_leaving_a_video_out_equals_scoring_without_it(context, export, root):
    rewrite(root / "frames.csv", "c,val", "c,test")
    rest = Segmentation.evaluate(export, context_of(root), "val").metrics["val/miou"]
    assert Segmentation.evaluate(export, context, "val").without_video["val/miou"]["c"] == rest


def test_a_class_has_no_score_without_its_only_video(export, root):
    for path in root.glob("masks/[de]*"):
        Image.open(path).point(lambda value: 0 if value == 9 else value).save(path)
    scores = Segmentation.evaluate(export, context_of(root), "val").without_video
    assert [np.isnan(scores[f"val/iou/{NAMES[2]}"][video]) for video in "cde"] == [
        True,
        False,
        False,
    ]


def test_videos_that_are_left_out_are_not_scored(context, export):
    whole = Segmentation.evaluate(export, context, "val")
    rest = Segmentation.evaluate(export, replace(context, left_out=frozenset("c")), "val")
    assert rest.metrics == pytest.approx({n: each["c"] for n, each in whole.without_video.items()})
    assert set(rest.frames) == set(rest.without_video["val/miou"]) == {"d", "e"}
    assert Segmentation.evaluate(export, replace(context, left_out=frozenset("f")), "test") is None


def test_a_training_video_is_known_by_its_frames_under_any_name(export, root):
    digests = sorted(frame_digest(read_frame(path)) for path in root.glob("images/[ab]*"))
    assert ModelInfo.read(export).trained_frames == digests
    rewrite(root / "frames.csv", "a,train", "renamed,test")
    Image.new("RGB", (50, 36)).save(root / "images/a0.png")
    frames = Segmentation.evaluate(export, context_of(root), "test").frames
    assert {video: len(each) for video, each in frames.items()} == {"renamed": 3, "f": 2}
    assert set(frames["renamed"]) < set(digests)
    assert set(frames["f"]).isdisjoint(digests)


@pytest.mark.parametrize("version", [None, 1])
def test_the_labels_fix_the_classes_except_in_a_sweep_of_version_1(root, tmp_path, version):
    for path in root.glob("masks/[cde]*"):
        Image.open(path).point(lambda value: 0 if value == 9 else value).save(path)
    context = context_of(root, metrics_version=version)
    pipeline = pipeline_of(context)
    metrics = [pipeline.step() for _ in range(8)][-1]
    pipeline.illustrate(tmp_path)
    pipeline.export(tmp_path / "export")
    evaluation = Segmentation.evaluate(tmp_path / "export", context, "val")
    details = json.loads((tmp_path / "details.json").read_text())
    assert np.sum(details["confusion"], axis=0)[2] > 0

    scored = NAMES if version == 1 else NAMES[:2]
    assert list(evaluation.by_class) == scored
    assert metrics["val/miou"] == np.mean([metrics[f"val/iou/{name}"] for name in scored])
    assert details["iou"] == [metrics.get(f"val/iou/{name}") for name in NAMES]
    expected = {name: value for name, value in metrics.items() if "iou" in name}
    assert {name: evaluation.metrics[name] for name in expected} == pytest.approx(
        expected, abs=1e-3
    )
    assert {name for name in evaluation.without_video if "iou" in name} == set(expected)
    promised = Segmentation.inspect(context.data, context.cache).metrics
    only_predicted = {"val/miou/instruments", f"val/iou/{NAMES[2]}"} if version == 1 else set()
    assert set(promised) == {"val/loss", *evaluation.metrics} - only_predicted


def test_evaluation_matches_classes_by_name(context, export, root):
    expected = Segmentation.evaluate(export, context, "test").metrics
    assert "test/miou" in expected
    for path in (root / "masks").iterdir():
        Image.open(path).point(lambda value: 20 if value == 5 else value).save(path)
    rewrite(root / "classes.csv", "5,", "20,")
    assert Segmentation.evaluate(export, context_of(root), "test").metrics == pytest.approx(
        expected
    )
    rewrite(root / "classes.csv", "background", "wall")
    with pytest.raises(InputError, match=r"no class 'wall'.* add 0 to data\.ignore"):
        Segmentation.evaluate(export, context_of(root), "val")
    rewrite(root / "frames.csv", "test", "val")
    assert Segmentation.evaluate(export, context_of(root), "test") is None


@pytest.mark.parametrize(
    ("backbone", "head"),
    [("test_convnext", "deeplabv3plus"), ("hrnet_w18_small", "hrnetv2"), ("test_vit", "upernet")],
)
def test_other_networks_export_too(context, tmp_path, backbone, head):
    train_and_export(context, tmp_path, 1, backbone=backbone, head={"name": head, "width": 8})
    assert load_predictor(tmp_path).probe() == pytest.approx(
        ModelInfo.read(tmp_path).probe, abs=1e-4
    )


def test_an_export_runs_without_trocar(ensemble):
    command = [sys.executable, "-c", STANDALONE]
    output = subprocess.run(command, cwd=ensemble, capture_output=True, check=True).stdout
    info = ModelInfo.read(ensemble)
    assert json.loads(output) == pytest.approx(info.probe, abs=1e-4)
    assert (info.classes, info.trained_videos, len(info.trained_frames)) == (NAMES, [], 8)


def test_one_checkpoint_gives_the_same_bytes_and_they_name_no_file(context, root, tmp_path):
    rewrite(root / "frames.csv", ",a,", ",record-4711,")
    trained = pipeline_of(context_of(root))
    trained.step()
    trained.save(tmp_path)
    trained.export(tmp_path / "first")
    loaded, threads = pipeline_of(replace(context, seed=5)), torch.get_num_threads()
    loaded.load(tmp_path)
    torch.set_num_threads(threads + 1)
    loaded.export(tmp_path / "second")
    torch.set_num_threads(threads)
    files = contents(tmp_path / "first")
    assert files == contents(tmp_path / "second")
    assert {name.suffix for name in files} == {".json", ".py", ".safetensors"}
    for private in ("record-4711", "a0.png", tmp_path, REPOSITORY, sys.prefix):
        assert not any(str(private).encode() in content for content in files.values())
    requirements = ModelInfo.read(tmp_path / "first").requirements
    assert requirements == ["numpy", "pillow", "pydantic", "safetensors", "timm", "torch"]


def test_rows_give_masks_of_the_frames_size_in_the_users_ids(context, export):
    predictor = load_predictor(export)
    frame = Image.open(context.data.root / "images/c0.png")
    grey = np.asarray(frame.convert("L"))
    frames = [np.asarray(frame.resize((131, 77))), grey, grey.astype(np.uint16) * 257]
    rows = [{"image": encode_png(each)} for each in frames] + ModelInfo.read(export).example
    answers = [base64.b64decode(row["mask"]) for row in predictor.predict(rows)]
    mask = np.asarray(Image.open(io.BytesIO(answers[0])))
    assert mask.shape == (77, 131)
    assert np.array_equal(np.unique(mask), IDS)
    assert answers[1] == answers[2]
    with pytest.raises(ValueError, match="whole image file in base64"):
        predictor.predict([{"image": "bm90IGFuIGltYWdl"}])


def test_a_served_frame_is_turned_upright(context, export):
    frame, exif = Image.open(context.data.root / "images/c0.png"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    file = io.BytesIO()
    frame.transpose(Image.Transpose.ROTATE_90).save(file, "PNG", exif=exif)
    images = base64.b64encode(file.getvalue()).decode(), encode_png(np.asarray(frame))
    turned, upright = load_predictor(export).predict([{"image": each} for each in images])
    assert turned == upright


def test_an_ensemble_takes_the_mean_of_softmaxes(context, ensemble):
    predictor = load_predictor(ensemble)
    frame = np.array(Image.open(context.data.root / "images/c0.png").resize((64, 40)))
    first, second = (
        each(torch.from_numpy(frame)[None])[0].softmax(0) for each in predictor.networks
    )
    assert torch.equal(predictor.segment(frame), (first + second).argmax(0))
    assert not torch.equal(predictor.segment(frame), second.argmax(0))


def test_members_on_one_frozen_backbone_run_it_once(context, export, tmp_path):
    flips = {"blur": 0, "brightness": 1, "contrast": 1, "saturation": 1, "hue": 0}
    for seed in (1, 2):
        frozen = {"freeze": True, "augmentation": flips, "resolution": [64, 40]}
        member = pipeline_of(replace(context, seed=seed), **frozen)
        member.export(tmp_path / str(seed))
    members = [tmp_path / "1", export, tmp_path / "2"]
    Segmentation.ensemble(members, tmp_path / "all")
    predictor, calls = load_predictor(tmp_path / "all"), []
    for backbone in {each.network.backbone for each in predictor.networks}:
        backbone.register_forward_hook(lambda *_: calls.append(1))
    frame = np.array(Image.open(context.data.root / "images/c0.png").resize(predictor.sizes[0]))
    alone = (load_predictor(each).networks[0](torch.from_numpy(frame)[None]) for each in members)
    expected = sum(logits[0].softmax(0) for logits in alone).argmax(0)
    assert torch.equal(predictor.segment(frame), expected)
    assert len(calls) == 2


def test_onnx_gives_pytorchs_labels_for_any_batch_and_size(context, ensemble, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    Segmentation.to_onnx(ensemble, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    predictor, random = load_predictor(ensemble), np.random.default_rng(0)
    scene = Image.open(context.data.root / "images/c0.png")
    for count, size in [(1, (64, 40)), (3, (721, 577)), (1, (1920, 1080)), (2, (33, 50))]:
        # Without antialiasing, this noise would reach the network at its full strength.
        noise = random.integers(-90, 90, (count, *size[::-1], 3), np.int16)
        frames = (np.array(scene.resize(size)) + noise).clip(0, 255).astype(np.uint8)
        labels = session.run(["probabilities"], {"frame": frames})[0].argmax(1)
        expected = np.stack([predictor.segment(frame) for frame in frames])
        assert len(np.unique(expected)) > 1
        assert (labels == expected).mean() > 0.999
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert [each["id"] for each in classes] == IDS.tolist()
    content = (tmp_path / "model.onnx").read_bytes()
    assert not any(str(path).encode() in content for path in (ensemble, sys.prefix, REPOSITORY))


def test_a_video_without_times_gets_none(export, tmp_path):
    (video := tmp_path / "bare.h264").write_bytes(without_rate())
    rows = csv.DictReader(Segmentation.predict(export, video, tmp_path)[1].read_text().splitlines())
    assert [(row["frame"], row["seconds"]) for row in rows] == [(str(n), "") for n in range(12)]


def test_onnx_without_its_packages_says_what_to_install(export, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(InputError, match="pip install onnx"):
        Segmentation.to_onnx(export, tmp_path / "model.onnx")


def test_a_folder_keeps_its_tree_and_every_name(context, export, tmp_path):
    source = tmp_path / "frames"
    frame = Image.open(context.data.root / "images/c0.png")
    for name in ("one/x.png", "one/x.JPG", "two é/x.png"):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        frame.save(source / name)
    written = Segmentation.predict(export, source, source / "out")
    assert len(set(written)) == 6
    assert Segmentation.predict(export, source, source / "out") == written
    truth = np.asarray(Image.open(context.data.root / "masks/c0.png"))
    assert (np.asarray(Image.open(source / "out/two é/x.png.mask.png")) == truth).mean() > 0.7
    assert read_frame(source / "out/two é/x.png.overlay.png").shape[0] > frame.height


def test_prediction_refuses_bad_sources_and_never_overwrites_one(context, export, tmp_path):
    source = tmp_path / "frames"
    (source / "frames").mkdir(parents=True)
    for name in ("x.mask.png", "frames/x.png"):
        shutil.copy(context.data.root / "images/c0.png", source / name)
    for name in ("notes.txt", "cut.png", "cut.mp4"):
        (tmp_path / name).write_text("nothing")
    os.truncate(shutil.copy(source / "x.mask.png", tmp_path / "huge.png"), 6 << 30)
    for given, out, cause in [
        (source, source, "the folder of the frames"),
        (source, tmp_path, "an input would be overwritten"),
        (tmp_path / "notes.txt", source, "nothing to segment"),
        (tmp_path / "cut.png", source, "not a whole image"),
        (tmp_path / "huge.png", source, "over 500 MB"),
        (tmp_path / "cut.mp4", source, "not a whole video"),
    ]:
        with pytest.raises(InputError, match=cause):
            Segmentation.predict(export, given, out)
    assert sorted(path.name for path in source.iterdir()) == ["frames", "x.mask.png"]


def test_an_overlay_leaves_the_background_as_it_is(context, export, tmp_path):
    frame = context.data.root / "images/c0.png"
    mask, overlay = map(read_frame, Segmentation.predict(export, frame, tmp_path))
    is_same = (overlay[:36, :50] == read_frame(frame)).all(axis=2)
    assert np.array_equal(is_same, mask[..., 0] == 0)


def test_a_model_reads_16_bit_frames_at_the_depth_that_it_was_trained_on(root, tmp_path):
    for path in (root / "images").iterdir():
        levels = np.asarray(Image.open(path).convert("L"))
        Image.fromarray(levels.astype(np.uint16) * 4).save(path)
    export, _ = train_and_export(context_of(root), tmp_path / "export", 1)
    assert load_predictor(export).frame_bits == 10
    mask, overlay = map(read_frame, Segmentation.predict(export, path, tmp_path))
    assert (overlay[:36, :50, 0] == levels)[mask[..., 0] == 0].all()


def test_a_video_gives_an_overlay_video_with_the_same_timing(context, export, tmp_path):
    frame = Image.open(context.data.root / "images/c0.png").resize((201, 145))
    with av.open(tmp_path / "clip.MKV", "w", format="matroska") as writer:
        stream = writer.add_stream("ffv1", rate=10, width=201, height=145, pix_fmt="yuv444p")
        for tenth in (0, 1, 2, 5):
            picture = av.VideoFrame.from_image(frame)
            picture.pts, picture.time_base = tenth, Fraction(1, 10)
            writer.mux(stream.encode(picture))
        writer.mux(stream.encode())
    file, table, *masks = Segmentation.predict(export, tmp_path / "clip.MKV", tmp_path, masks=True)
    header, *rows = csv.reader(table.read_text().splitlines())
    assert header == ["frame", "seconds", *NAMES]
    assert [float(row[1]) for row in rows] == [0, 0.1, 0.2, 0.5]
    for row, mask in zip(rows, masks, strict=True):
        assert mask == tmp_path / f"clip.masks/{int(row[0]):06}.mask.png"
        assert row[2:] == [str((np.asarray(Image.open(mask)) == each).sum()) for each in IDS]
    with av.open(file) as reader:
        painted = list(reader.decode(video=0))
    assert [each.time for each in painted] == pytest.approx([0, 0.1, 0.2, 0.5])
    frame.save(tmp_path / "still.png")
    still = Image.open(Segmentation.predict(export, tmp_path / "still.png", tmp_path)[1])
    difference = np.asarray(painted[0].to_image().resize(still.size), float) - np.asarray(still)
    assert np.abs(difference).mean() < 12
