"""A model that reads a frozen backbone's patches, and no box."""

import base64
import csv
import math
import re
import shutil
from dataclasses import replace
from fractions import Fraction

import pytest
from PIL import Image

from tests.trainables.media.test_video import without_rate
from tests.trainables.reports.tiny import DATA, PATCHES, arguments, built, saved, tiny, write_table
from trocar_trainables.errors import InputError
from trocar_trainables.exports import ModelInfo, load_predictor
from trocar_trainables.media.video import write_video
from trocar_trainables.reports import score_captions
from trocar_trainables.reports.data.reading import read_dataset
from trocar_trainables.reports.pipeline import Reports

NAMES = ["clipper", "dissector", "forceps", "scissors", "suction"]
LONGER = Reports.Data(format="synthetic", boxes=False)
SETTINGS = {
    "data": LONGER,
    # At this size, a drawn instrument covers the eight patches that a word pools.
    "regions": PATCHES | {"resolution": (256, 192)},
    "captioner": {"width": 48, "layers": 1, "epochs": 4, "warmup": 10},
    "adaptation": {"warmup": 10, "replay": 0.5},
    "decoding": {"max_length": 12},
}


@pytest.fixture(scope="module")
def trained(cache, tmp_path_factory):
    """An export made from a checkpoint in an empty cache, and the scores of its epoch."""
    folder, pipeline = tmp_path_factory.mktemp("patches"), tiny(cache, **SETTINGS)
    metrics = [pipeline.step() for _ in range(9)][-1]
    pipeline.illustrate(folder)
    checkpoint = saved(pipeline, folder / "state")
    loaded = tiny(folder / "cache", checkpoint=checkpoint, **SETTINGS)
    loaded.load(checkpoint)
    loaded.export(folder / "export")
    assert not built(folder / "cache", "patches")
    return folder / "export", metrics


def table(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def test_it_learns_which_instruments_are_in_view(trained):
    metrics = trained[1]
    assert metrics["val/target/instrument_f1"] > max(
        0.85, metrics["val/target/instrument_f1/floor"]
    )


def test_evaluate_scores_what_predict_writes_and_what_the_epoch_scored(trained, cache, tmp_path):
    export, metrics = trained
    evaluation = Reports.evaluate(export, arguments(cache, LONGER)[1], "val")
    expected = {name: value for name, value in metrics.items() if name.startswith("val/")}
    assert evaluation.metrics == pytest.approx(expected, abs=1e-4)
    assert evaluation.by_class == {n: metrics[f"val/target/f1/{n}"] for n in NAMES}

    frames = [f for f in read_dataset(LONGER, cache).frames if f.sequence == "target/synthetic_7"]
    Reports.predict(export, frames[0].path.parents[1], tmp_path)
    said = [row["caption"] for row in table(tmp_path / "captions.csv")]
    cider = score_captions(said, [frame.caption for frame in frames])["cider"]
    assert cider == evaluation.by_video["target/synthetic_7"]["val/target/cider"]


def test_it_is_served_from_an_image_alone(trained, cache):
    predictor, info = load_predictor(trained[0]), ModelInfo.read(trained[0])
    assert predictor.probe() == pytest.approx(info.probe, abs=1e-4)
    assert [set(row) for row in info.example] == [{"image"}]
    frame = read_dataset(LONGER, cache).frames[0]
    (answer,) = predictor.predict([{"image": base64.b64encode(frame.path.read_bytes())}])
    assert answer["caption"].split()[0] in NAMES


def test_a_video_gets_a_timed_report_and_subtitles(trained, cache, tmp_path):
    frames = read_dataset(LONGER, cache).select("val", "target")[:6]
    with write_video(tmp_path / "case 7.mp4", Fraction(4)) as add:
        for tick in range(22):
            add(Image.open(frames[tick // 4].path), tick / 4)
    report, subtitles, rows = Reports.predict(trained[0], tmp_path / "case 7.mp4", tmp_path)
    assert [(row["frame"], row["seconds"]) for row in table(rows)] == [
        (str(4 * second), f"{second}.0") for second in range(6)
    ]
    times = re.findall(r"00:00:(\S+) --> 00:00:(\S+)\n", subtitles.read_text())
    starts, ends = zip(*times, strict=True)
    assert (starts[0], starts[1:], ends[-1]) == ("00.000", ends[:-1], "05.500")
    assert re.search("Instrument.*Time.*the chance that", report.read_text("utf-8"), re.DOTALL)


def numbered(cache, folder, step):
    """Four frames whose numbers rise by `step`."""
    folder.mkdir(parents=True)
    for place, frame in enumerate(read_dataset(LONGER, cache).select("val", "target")[:4]):
        shutil.copy(frame.path, folder / f"{place * step:06}.png")
    return folder


def last_time(export, source, out, **options):
    """That the report prints, if it prints any."""
    written = Reports.predict(export, source, out, **options)
    (report,) = (file for file in written if file.name.endswith(".report.txt"))
    return next(reversed(re.findall(r"\d:\d\d", report.read_text("utf-8"))), None)


@pytest.mark.parametrize("trained_at", [None, 5])
def test_a_folder_has_times_only_if_its_rate_is_given(trained_at, cache, tmp_path):
    data = DATA.model_copy(update={"fps": trained_at}) if trained_at else DATA
    tiny(cache, data, regions=PATCHES).export(export := tmp_path / "export")
    folder = numbered(cache, tmp_path / "case", 25)
    assert last_time(export, folder, tmp_path) is None
    assert last_time(export, folder, tmp_path, fps=25) == "0:04"


def test_the_times_that_a_data_set_declares_are_known(trained, cache, tmp_path):
    folder, out = numbered(cache, tmp_path / "videos/VID01", 10), tmp_path / "out"
    rows = (f"videos/VID01/{10 * place:06}.png,a,1,{60 + 2 * place}\n" for place in range(4))
    (tmp_path / "captions.csv").write_text("image,caption,video,seconds\n" + "".join(rows))
    assert last_time(trained[0], folder, out) == "1:08"
    (tmp_path / "captions.csv").unlink()
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/VID01.json").touch()
    assert last_time(trained[0], folder, out) == "0:40"
    assert last_time(trained[0], folder, out, fps=10) == "0:04"


def test_a_video_without_times_needs_its_rate(trained, tmp_path):
    (video := tmp_path / "bare.h264").write_bytes(without_rate())
    with pytest.raises(InputError, match="--fps"):
        Reports.predict(trained[0], video, tmp_path)
    assert last_time(trained[0], video, tmp_path, fps=2) == "0:06"


def test_captions_do_not_depend_on_how_untimed_frames_are_numbered(trained, cache, tmp_path):
    frames, said = read_dataset(LONGER, cache).select("val", "target"), []
    for step in (1, 25):
        (folder := tmp_path / f"by-{step}").mkdir()
        for place, frame in enumerate(frames):
            shutil.copy(frame.path, folder / f"{place * step}.png")
        rows = table(Reports.predict(trained[0], folder, tmp_path)[0])
        said.append([row["caption"] for row in rows])
    assert said[0] == said[1]


def test_a_subfolder_may_have_the_name_of_its_folder(trained, cache, tmp_path):
    (tmp_path / "case/case").mkdir(parents=True)
    for folder in ("case", "case/case"):
        shutil.copy(read_dataset(DATA, cache).frames[0].path, tmp_path / folder)
    written = Reports.predict(trained[0], tmp_path / "case", tmp_path / "out")
    assert sorted(row["sequence"] for row in table(written[0])) == ["case", "case/case"]


def test_predict_leaves_a_table_of_labels_alone(trained, cache, tmp_path):
    root = write_table(read_dataset(DATA, cache).frames[:4], tmp_path)
    with pytest.raises(InputError, match="no prediction"):
        Reports.predict(trained[0], root, root)


def test_boxes_and_objects_change_nothing(folder_data, cache):
    data = folder_data.model_copy(update={"boxes": False, "instruments": NAMES})
    expected = tiny(cache, data, regions=PATCHES).step()
    for pattern in ("<xmin>.*?</xmin>", "<objects>.*</objects>"):
        for xml in data.root.glob("*/*/xml/*"):
            xml.write_text(re.sub(pattern, "", xml.read_text(), flags=re.DOTALL))
        assert tiny(cache, data, regions=PATCHES).step() == expected
    with pytest.raises(InputError, match=r"params\.regions=patches"):
        tiny(cache, data)


@pytest.mark.parametrize(
    "changes",
    [
        {"captioner": {"architecture": "xlan", "adversary": "dann"}, "objective": "val/source/ece"},
        {"adaptation": {"replay": 1}, "cpu_precision": "bf16"},
        {"regions": PATCHES | {"backbone": "test_resnet", "resolution": (100, 60)}},
    ],
)
def test_resuming_gives_the_same_numbers(changes, cache, tmp_path):
    whole = tiny(cache, **{"regions": PATCHES} | changes)
    whole.step()
    checkpoint = saved(whole, tmp_path / "state")
    resumed = tiny(cache, checkpoint=checkpoint, **{"regions": PATCHES} | changes)
    resumed.load(checkpoint)
    shutil.rmtree(checkpoint)
    assert resumed.step() == whole.step()


def test_one_domain_trains_on_folds_that_share_their_patches(cache, tmp_path):
    root = write_table(read_dataset(DATA, cache).frames[:16], tmp_path / "data")
    videos = {"train": ["source-1", "source-2", "source-3"], "val": ["source-4"]}
    data = Reports.Data(format="table", root=root, source=videos, instruments=NAMES)
    params, context = arguments(tmp_path, data, "val/source/instrument_f1", regions=PATCHES)
    folds = Reports.deal_folds(context, 2)
    refit = {"train": folds[0] + folds[1], "val": folds[0]}
    for fold in (None, refit, {"train": folds[0], "val": folds[1]}):
        trial = Reports(params, replace(context, fold=fold))
        metrics = trial.step()
        assert all(map(math.isfinite, metrics.values()))
        assert not any("target" in name for name in metrics)
    trial.illustrate(tmp_path)
    assert (len(built(tmp_path, "patches")), built(tmp_path, "captioner")) == (4, [])
    written = sum(path.stat().st_size for path in tmp_path.glob("reports-patches/*/*"))
    assert written in Reports.disk_use(params, context).cache.values()
    with pytest.raises(InputError, match="need a target domain"):
        tiny(tmp_path, data, regions=PATCHES, adaptation={"method": "direct"})
