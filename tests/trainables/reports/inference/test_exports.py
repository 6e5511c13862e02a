import base64
import csv
import io
import json
import math
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.trainables.reports.tiny import DATA, tiny, write_precomputed
from trocar_trainables.common.recognition import frame_digest
from trocar_trainables.errors import InputError
from trocar_trainables.exports import ModelInfo, load_predictor
from trocar_trainables.media.images import read_frame
from trocar_trainables.pipeline import Context
from trocar_trainables.reports.data.reading import read_dataset
from trocar_trainables.reports.inference.exporting import Model
from trocar_trainables.reports.pipeline import Reports

WITHOUT_TROCAR = """
import json, sys
sys.modules.update(dict.fromkeys(["trocar", "trocar_spaces", "trocar_trainables"]))
from pathlib import Path
from export.predictor import Predictor
predictor = Predictor(Path("export"))
rows = json.loads(Path("export/model.json").read_text())["example"]
print(json.dumps([predictor.probe(), predictor.predict(rows)]))
"""


@pytest.fixture(scope="module")
def trained(cache, tmp_path_factory):
    """An export made from a checkpoint, and the scores of that checkpoint's epoch."""
    folder, changes = tmp_path_factory.mktemp("trained"), {"captioner": {"epochs": 15}}
    pipeline = tiny(cache, **changes)
    metrics = [pipeline.step() for _ in range(3)][-1]
    pipeline.save(folder)
    loaded = tiny(cache, **changes)
    loaded.load(folder)
    loaded.export(folder / "export")
    return folder / "export", metrics


def evaluate(export, data, cache, split="val", left_out=()):
    context = Context(data, "cpu", 0, 1, cache, left_out=frozenset(left_out))
    return Reports.evaluate(export, context, split)


def table(out):
    return list(csv.DictReader((out / "captions.csv").read_text("utf-8").splitlines()))


def test_an_export_runs_without_trocar(trained):
    export, _ = trained
    command = [sys.executable, "-c", WITHOUT_TROCAR]
    probe, (answer,) = json.loads(subprocess.check_output(command, cwd=export.parent))
    info = ModelInfo.read(export)
    assert probe == pytest.approx(info.probe, abs=1e-4)
    assert set(answer) == {"caption", "confidence"}
    assert 0 < answer["confidence"] <= 1
    assert info.classes == ["forceps", "scissors", "suction", "tissue", "clipper", "dissector"]


def test_an_export_knows_its_training_frames_by_content_alone(folder_data, cache, tmp_path):
    def digests(pattern):
        frames = map(read_frame, folder_data.root.glob(f"{pattern}/left_frames/*"))
        return sorted(frame_digest(frame) for frame in frames if frame.any())

    for number in (1, 10):
        blank = folder_data.root / f"source/synthetic_{number}/left_frames/frame000.png"
        Image.new("RGB", (128, 96)).save(blank)
    export = tmp_path / "export"
    tiny(cache, folder_data).export(export)
    info = ModelInfo.read(export)
    assert (info.trained_frames, info.trained_videos) == (digests("*/synthetic_[1-6]"), [])
    assert len(info.trained_frames) == 47
    content = b"".join(path.read_bytes() for path in export.iterdir())
    for private in ("synthetic_", "frame00", tmp_path.parent):
        assert str(private).encode() not in content

    evaluation = evaluate(export, folder_data, cache, "test")
    videos = [
        *evaluation.without_video["test/source/ece"],
        *evaluation.without_video["test/target/ece"],
    ]
    assert evaluation.frames == {video: digests(video) for video in videos}


def test_precomputed_frames_are_known_by_their_values(cache, tmp_path):
    data, export = write_precomputed(tmp_path / "data"), tmp_path / "export"
    tiny(cache, data).export(export)
    trained_on = np.load(data.root / "source/seq_1/f2_node_features.npy")
    padded = np.asfortranarray(np.pad(trained_on, ((0, 2), (0, 0))), np.float32)
    np.save(data.root / "target/seq_3/f0_node_features.npy", padded)
    known = set(ModelInfo.read(export).trained_frames)
    frames = evaluate(export, data, cache).frames
    shared = {video: len(known.intersection(found)) for video, found in frames.items()}
    assert shared == {"source/seq_3": 0, "source/seq_4": 0, "target/seq_3": 1, "target/seq_4": 0}


def test_left_out_sequences_are_not_scored(trained, cache):
    whole = evaluate(trained[0], DATA, cache)
    rest = evaluate(trained[0], DATA, cache, left_out={"target/synthetic_7"})
    assert set(whole.frames) - set(rest.frames) == {"target/synthetic_7"}
    assert list(rest.without_video["val/target/ece"]) == [
        "target/synthetic_8",
        "target/synthetic_9",
    ]
    expected = whole.without_video["val/target/loss"]["target/synthetic_7"]
    assert rest.metrics["val/target/loss"] == pytest.approx(expected, abs=1e-5)
    assert evaluate(trained[0], DATA, cache, left_out=whole.frames) is None


def test_evaluate_gives_the_scores_of_the_epoch(trained, cache):
    export, metrics = trained
    expected = {name: value for name, value in metrics.items() if name.startswith("val/")}
    assert expected["val/target/bleu1"] > 0
    evaluation = evaluate(export, DATA, cache)
    assert evaluation.metrics == pytest.approx(expected, abs=1e-5)
    assert set(evaluation.without_video) == set(expected)
    assert "test/target/cider" in evaluate(export, DATA, cache, "test").metrics


def test_leaving_a_sequence_out_equals_data_without_it(trained, folder_data, cache):
    def with_target_val(*numbers):
        target = folder_data.target.model_copy(update={"val": [f"synthetic_{n}" for n in numbers]})
        return evaluate(trained[0], folder_data.model_copy(update={"target": target}), cache)

    both, one = with_target_val(7, 8), with_target_val(8)
    for name in ("val/target/cider", "val/target/ece"):
        assert both.without_video[name]["target/synthetic_7"] == pytest.approx(
            one.metrics[name], abs=1e-5
        )
        assert math.isnan(one.without_video[name]["target/synthetic_8"])


def test_predict_takes_folders_sequences_and_frames(trained, folder_data, cache, tmp_path):
    export, sequence = trained[0], folder_data.root / "target/synthetic_7"
    frame = read_dataset(folder_data, cache).select("val", "target")[0]
    row = {"image": base64.b64encode(frame.path.read_bytes()), "boxes": json.dumps(frame.boxes)}
    (served,) = load_predictor(export).predict([row])
    xml = sequence / "xml/frame000.xml"
    xml.write_text(xml.read_text().replace("caption>", "remark>"))
    (sequence / "xml/frame001.xml").unlink()
    for path in (xml, frame.path):
        shutil.copy(path, tmp_path)

    for source, name, frames, reports in (
        (folder_data.root, "target/synthetic_7", 96, 24),
        (sequence, "synthetic_7", 4, 1),
        (frame.path, "synthetic_7", 1, 1),
        (tmp_path / frame.path.name, tmp_path.name, 1, 1),
    ):
        out = tmp_path / f"out-{frames}"
        written = Reports.predict(export, source, out)
        assert (len(table(out)), len(written)) == (frames, 1 + reports)
        first = next(line for line in table(out) if line["sequence"] == name)
        assert (first["frame"], first["caption"]) == ("frame000", served["caption"])
        assert float(first["confidence"]) == pytest.approx(served["confidence"], abs=1e-4)
    assert "(no boxes)" in (tmp_path / "out-4/synthetic_7.report.txt").read_text("utf-8")


def test_predict_keeps_names_as_text_and_refuses_bad_input(trained, folder_data, tmp_path):
    sequence = (folder_data.root / "source/synthetic_1").rename(tmp_path / "=1+1")
    Reports.predict(trained[0], sequence, tmp_path / "out")
    assert table(tmp_path / "out")[0]["sequence"] == "'=1+1"
    (sequence / "xml/frame002.xml").write_text("<")
    with pytest.raises(InputError, match=r"frame002\.xml: not well-formed"):
        Reports.predict(trained[0], sequence, tmp_path / "out")
    with pytest.raises(InputError, match="nothing to describe"):
        Reports.predict(trained[0], tmp_path / "out", tmp_path / "out")


def test_bad_rows_are_refused_with_their_cause(trained):
    predictor, (row,) = load_predictor(trained[0]), ModelInfo.read(trained[0]).example
    turned, exif = io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.new("RGB", (48, 32)).save(turned, "JPEG", exif=exif)
    for change, cause in (
        ({"image": base64.b64encode(turned.getvalue())}, "EXIF tag turns it"),
        ({"image": "bm90IGFuIGltYWdl"}, "whole image"),
        ({"boxes": "[]"}, "list of lists"),
        ({"boxes": "[[5, 5, 5, 9]]"}, "is empty"),
    ):
        with pytest.raises(ValueError, match=cause):
            predictor.predict([row | change])


def test_a_model_of_precomputed_features(cache, tmp_path):
    data, export = write_precomputed(tmp_path / "data"), tmp_path / "export"
    pipeline = tiny(cache, data, captioner={"epochs": 30})
    metrics = pipeline.step()
    pipeline.export(export)
    pipeline.illustrate(tmp_path)
    predictor, info = load_predictor(export), ModelInfo.read(export)
    assert predictor.probe() == pytest.approx(info.probe, abs=1e-4)
    assert predictor.predict(info.example)[0]["caption"] == "scissors is cutting tissue"
    assert evaluate(export, data, cache).metrics["val/source/ece"] == metrics["val/source/ece"]
    assert evaluate(export, data, cache, "test") is None
    Reports.predict(export, data.root / "target/seq_3", tmp_path / "out")
    assert table(tmp_path / "out")[0]["caption"] == "forceps is idle"
    with pytest.raises(InputError, match="precomputed format"):
        evaluate(export, DATA, cache)


def test_an_export_of_format_2_keeps_the_clock_that_it_was_trained_with(trained, tmp_path):
    export = shutil.copytree(trained[0], tmp_path / "export")
    saved = json.loads((export / "report.json").read_text())
    del saved["pace"]
    (export / "report.json").write_text(json.dumps(saved | {"fps": 2}))
    pace = Model(export, "cpu").report.pace
    assert pace.convert([0, 25, 50], is_timed=False) == [0, 12.5, 25]
    assert pace.convert([0, 1, 2], is_timed=True) == [0, 1, 2]
