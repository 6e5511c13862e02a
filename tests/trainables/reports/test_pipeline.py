import json
import math
import re
from importlib.resources import files

import pytest
import timm
import torch
import yaml
from safetensors.torch import load_file

from tests.trainables.reports.tiny import DATA, SIZES, built, saved, tiny, write_precomputed
from trocar_trainables.errors import InputError
from trocar_trainables.reports.data.reading import read_dataset
from trocar_trainables.reports.metrics.captions import CAPTION_SCORES
from trocar_trainables.reports.metrics.validation import FACT_SCORES
from trocar_trainables.reports.params import Extractor
from trocar_trainables.reports.pipeline import Reports
from trocar_trainables.reports.training.extractor import (
    draw_per_class,
    plan_phases,
    region_labels,
)

TABLE_1 = yaml.safe_load((files("trocar_spaces") / "shipped/endovis-table1.yaml").read_bytes())


@pytest.mark.parametrize("row", TABLE_1["params"]["variant"]["grid"], ids=lambda row: row["name"])
def test_each_row_of_table_1_trains_in_each_of_its_blocks(row, cache):
    row = {stage: row.get(stage, {}) for stage in SIZES}
    one_shot = row | {"adaptation": row["adaptation"] | {"shots": "one"}}
    losses = set()
    for pipeline in (
        tiny(cache, **row),
        tiny(cache, **one_shot),
        tiny(cache, objective="val/source/cider", **row),
    ):
        first, second = pipeline.step(), pipeline.step()
        assert all(map(math.isfinite, second.values()))
        assert second["val/source/loss"] != first["val/source/loss"]
        losses.add(second["train/loss"])
    assert len(losses) == (2 if row["adaptation"].get("method") == "direct" else 3)


def test_each_score_of_a_caption_has_its_floor(cache):
    metrics = tiny(cache).step()
    floors = {name for name in metrics if name.endswith("/floor")}
    scores = (*CAPTION_SCORES, *FACT_SCORES)
    assert floors == {f"val/{d}/{name}/floor" for d in ("source", "target") for name in scores}


@pytest.mark.parametrize("kind", ["new classes", "no new classes", "precomputed"])
def test_the_summary_lists_the_metrics_that_step_gives(kind, folder_data, cache, tmp_path):
    data = write_precomputed(tmp_path / "data") if kind == "precomputed" else folder_data
    if kind == "no new classes":
        for xml in data.root.glob("target/*/xml/*"):
            xml.write_text(re.sub("<name>(clipper|dissector)", "<name>forceps", xml.read_text()))
    summary = Reports.inspect(data, cache)
    listed = {*Reports.metrics, *summary.metrics} - set(summary.absent_metrics)
    given = {name for name in tiny(cache, data).step() if not name.endswith("/floor")}
    assert given == {name for name in listed if not name.endswith(("/meteor", "*"))}
    assert ("extractor/accuracy_new" in given) == (kind == "new classes")
    assert ("val/target/hallucination" in given) == (kind != "precomputed")


@pytest.mark.parametrize(("given", "scale"), [({}, 1), ({"zero_init_last": True}, 0)])
def test_residual_blocks_start_at_scale_one_unless_asked(given, scale, cache, tmp_path):
    checkpoint = saved(tiny(cache, extractor={"method": "frozen", **given}), tmp_path / "state")
    weights = load_file(checkpoint / "extractor/encoder.safetensors")
    assert weights["backbone.layer1.0.bn2.weight"].unique().tolist() == [scale]


def test_the_small_stem_is_drawn_like_the_other_convolutions(cache, tmp_path):
    pipeline = tiny(cache, extractor={"method": "frozen", "backbone": "resnet10t"})
    weights = load_file(saved(pipeline, tmp_path / "state") / "extractor/encoder.safetensors")
    he_fan_out = math.sqrt(2 / (64 * 3 * 3))
    assert weights["backbone.conv1.weight"].std().item() == pytest.approx(he_fan_out, rel=0.1)


def test_zero_init_last_alone_finds_the_stages_of_the_first_release(tmp_path):
    """The names are those that b8c871f gives its stages."""
    released = ["f24d0bed558c27a168de", "ec079cd0fbac5b2634b5"]
    tiny(tmp_path, extractor={"zero_init_last": True})
    found = [*built(tmp_path, "crops"), *built(tmp_path, "extractor")]
    assert [folder.name for folder in found] == released
    tiny(tmp_path)
    assert [len(built(tmp_path, name)) for name in ("extractor", "features", "captioner")] == [
        2
    ] * 3


def test_the_chain_learns_new_instruments_and_beats_the_floor(cache):
    extractor = {"loss": "cross_entropy", "stem": "standard", "crop_size": 32, "cbs": False}
    extractor |= {"epochs": 4, "learning_rate": 0.02, "crops_per_class": None, "memory": 30}
    pipeline = tiny(
        cache,
        Reports.Data(format="synthetic"),
        extractor=extractor,
        captioner={"width": 48, "layers": 1, "epochs": 4, "learning_rate": 0.005, "warmup": 10},
        adaptation={"learning_rate": 0.005, "warmup": 10},
    )
    metrics = [pipeline.step() for _ in range(6)][-1]
    assert min(metrics["extractor/accuracy_old"], metrics["extractor/accuracy_new"]) > 0.8
    assert metrics["val/target/cider"] > 3 * metrics["val/target/cider/floor"]


def test_six_trials_over_two_extractor_settings_train_two_extractors(tmp_path):
    for decay in (0.9, 0.5):
        for trial in (
            {},
            {"captioner": {"label_smoothing": 0.0}},
            {"adaptation": {"learning_rate": 0.001}, "decoding": {"beam_size": 1}},
        ):
            tiny(tmp_path, extractor={"cbs": {"decay": decay}}, **trial).step()
    counts = [
        len(built(tmp_path, name)) for name in ("crops", "extractor", "features", "captioner")
    ]
    assert counts == [1, 2, 2, 4]


def test_stages_depend_on_the_seed_and_not_on_idle_settings(tmp_path):
    for idle in (0.5, 0.7):
        switched_off = {"enabled": False, "decay": idle}
        extractor = {"method": "plain", "distillation_weight": idle, "cbs": switched_off}
        tiny(tmp_path, extractor=extractor, captioner={"cbs": switched_off})
    assert len(built(tmp_path, "extractor")) == len(built(tmp_path, "captioner")) == 1
    tiny(tmp_path, seed=1, extractor=extractor)
    assert len(built(tmp_path, "extractor")) == 2


@pytest.mark.parametrize(
    ("objective", "changes"),
    [
        ("val/target/cider", {"captioner": {"feature_dropout": 0.5, "memory_slots": 0}}),
        ("val/source/cider", {"captioner": {"adversary": "dann", "architecture": "xlan"}}),
    ],
)
def test_resuming_gives_the_same_numbers(objective, changes, cache, tmp_path):
    whole = tiny(cache, objective=objective, **changes)
    whole.step()
    whole.step()
    checkpoint = saved(whole, tmp_path / "state")
    expected = whole.step()
    torch.manual_seed(123)
    resumed = tiny(cache, objective=objective, **changes)
    resumed.load(checkpoint)
    assert resumed.step() == expected


def test_interrupted_stages_carry_on_to_the_same_numbers(tmp_path):
    """Each attempt dies just after it has saved one more epoch of a stage."""
    changes = {"extractor": {"epochs": 2}}
    expected = tiny(tmp_path / "whole", **changes).step()
    cache, seen = tmp_path / "interrupted", set()

    def heartbeat():
        for progress in cache.glob("*/*/progress.pt"):
            position = progress, progress.stat().st_mtime_ns
            if position not in seen:
                seen.add(position)
                raise KeyboardInterrupt

    # Five extractor epochs and two captioner epochs, of which the last ones end their stage.
    for _ in range(4 + 1):
        with pytest.raises(KeyboardInterrupt):
            tiny(cache, heartbeat=heartbeat, **changes)
    assert tiny(cache, heartbeat=heartbeat, **changes).step() == expected
    assert tiny(cache, **changes).step() == expected
    assert not list(cache.rglob("*progress*"))


def test_a_checkpoint_keeps_its_extractor_when_the_cache_holds_another(cache, tmp_path):
    trial = tiny(cache)
    checkpoint = saved(trial, tmp_path / "state")
    resumed = tiny(cache, extractor={"learning_rate": 0.1})
    assert resumed.step() != (expected := trial.step())
    resumed.load(checkpoint)
    got = resumed.step()
    assert all(got[name] == expected[name] for name in expected if name.startswith("val/"))


def test_a_source_objective_trains_the_source_stage(cache):
    source_only = tiny(cache, adaptation={"method": "source_only"}).step()
    assert tiny(cache, objective="val/source/cider,val/source/ece").step() == source_only
    adapted = tiny(cache).step()
    assert tiny(cache, objective="val/source/cider,val/target/ece").step() == adapted != source_only


def test_validation_and_test_frames_never_shape_the_weights(folder_data, tmp_path):
    def weights(name):
        pipeline = tiny(tmp_path, folder_data, captioner={"adversary": "xu"})
        pipeline.step()
        pipeline.export(tmp_path / name)
        return {path.name: path.read_bytes() for path in (tmp_path / name).glob("[cen]*.*s*")}

    before = weights("before")
    for number in (7, 8, 10):
        for xml in folder_data.root.glob(f"*/synthetic_{number}/xml/*"):
            text = xml.read_text().replace(" is ", " was ").replace("<xmin>0", "<xmin>9")
            xml.write_text(text.replace("<name>forceps", "<name>hook"))
    assert set(before) == {"captioner.safetensors", "encoder.safetensors", "networks.json"}
    assert weights("after") == before


def test_the_incremental_steps_see_what_the_paper_says(cache):
    dataset = read_dataset(Reports.Data(format="synthetic"), cache)
    labels, old = region_labels(dataset), len(dataset.old_classes)
    assert dataset.classes[old:] == ["clipper", "dissector"]
    first, second, balanced = plan_phases(Extractor(memory=5), dataset, seed=0)
    assert labels[first.rows].unique().tolist() == list(range(old))
    counts = labels[second.rows].bincount().tolist()
    assert counts[:old] == [5] * old
    assert min(counts[old:]) > 5
    assert (
        labels[draw_per_class(balanced.rows, labels, balanced.per_class)].bincount().tolist()
        == [5] * 6
    )
    assert [phase.distilled for phase in (first, second, balanced)] == [0, old, 6]
    assert [phase.first_cbs_epoch for phase in (first, second, balanced)] == [0, 50, None]


def test_precomputed_features_skip_the_extractor(tmp_path):
    pipeline = tiny(tmp_path, write_precomputed(tmp_path / "data"), captioner={"epochs": 90})
    assert pipeline.step()["val/target/rouge_l"] == 1
    assert not built(tmp_path, "extractor")


@pytest.mark.parametrize("prefix", ["", "module.encoder_q."], ids=["plain", "moco"])
def test_weights_come_from_a_file_that_runs_no_code(cache, tmp_path, prefix):
    path = tmp_path / "weights.pth"
    extractor = {"method": "frozen", "weights": path, "normalization": "imagenet"}
    state = timm.create_model("test_resnet").state_dict()
    wrapped = {"state_dict": {prefix + key: tensor for key, tensor in state.items()}}
    torch.save(wrapped if prefix else state, path)
    checkpoint = saved(tiny(cache, extractor=extractor), tmp_path / "state")
    kept = load_file(checkpoint / "extractor/encoder.safetensors")
    assert torch.equal(kept["backbone.conv1.0.weight"], state["conv1.0.weight"])
    for content, cause in (
        (DATA, "plain tensors"),
        ({"other": torch.ones(1)}, "conv1.0.weight is missing"),
    ):
        torch.save(content, path)
        with pytest.raises(InputError, match=cause):
            tiny(cache, extractor=extractor)


def test_illustrations(cache, tmp_path):
    pipeline = tiny(cache)
    pipeline.step()
    pipeline.illustrate(tmp_path)
    names = {path.name for path in tmp_path.iterdir()}
    pictures = {"reliability.png", "feature_space.png", "colour_histograms.png"}
    captions = json.loads((tmp_path / "captions.json").read_text())
    assert names == {"captions.json", *pictures, *(sample["picture"] for sample in captions)}
    references = {frame.name: frame.caption for frame in read_dataset(DATA, cache).select("val")}
    assert {sample["domain"] for sample in captions} == {"source", "target"}
    assert all(references[sample["frame"]] == sample["reference"] for sample in captions)
