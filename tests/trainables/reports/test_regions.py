"""Frames with more boxes than the six that the paper's code reads."""

import base64
import json
import math

import numpy as np
import pytest

from tests.trainables.reports.tiny import arguments, tiny, write_precomputed
from trocar_trainables.errors import InputError
from trocar_trainables.exports import ModelInfo, load_predictor
from trocar_trainables.reports.pipeline import Reports

BOX = (
    "<objects><name>forceps</name><bndbox><xmin>{}</xmin><ymin>0</ymin><xmax>120</xmax>"
    "<ymax>20</ymax></bndbox></objects>"
)
FROZEN = {"method": "frozen"}


@pytest.fixture
def crowded(folder_data):
    """Each frame's last box has `<xmin>110`, and is at least its eighth."""
    more = "".join(BOX.format(left) for left in range(60, 120, 10))
    for xml in folder_data.root.glob("*/*/xml/*"):
        xml.write_text(xml.read_text().replace("<caption>", f"{more}<caption>"))
    return folder_data


def test_the_last_box_counts_in_training_predicting_and_serving(crowded, cache, tmp_path):
    sequence, export = crowded.root / "target/synthetic_7", tmp_path / "export"
    image = base64.b64encode((sequence / "left_frames/frame000.png").read_bytes())
    tiny(cache, crowded, extractor={"loss": "cross_entropy", "epochs": 4}).export(export)

    def results(left):
        trial = tiny(cache, crowded, "val/source/ece", extractor=FROZEN)
        table = Reports.predict(export, sequence, tmp_path / "out")[0]
        boxes = json.dumps([[0, 0, 9, 9]] * 7 + [[left, 0, 120, 20]])
        served = load_predictor(export).predict([{"image": image, "boxes": boxes}])
        return trial.step()["train/loss"], table.read_text(), served

    before = results(110)
    for xml in crowded.root.glob("*/*/xml/*"):
        xml.write_text(xml.read_text().replace("<xmin>110", "<xmin>0"))
    assert [one != other for one, other in zip(before, results(0), strict=True)] == [True] * 3


def test_a_limit_drops_boxes_only_when_told_to(crowded, cache, tmp_path, caplog):
    with pytest.raises(InputError, match="max_regions is 6, and a frame has 9"):
        Reports.disk_use(*arguments(cache, crowded, captioner={"max_regions": 6}))
    dropping = {"max_regions": 6, "drop_regions": True}
    tiny(cache, crowded, extractor=FROZEN, captioner=dropping).export(tmp_path / "export")
    Reports.predict(tmp_path / "export", crowded.root / "target/synthetic_7", tmp_path / "out")
    assert caplog.text.count("read only the first 6") == 1
    (row,) = ModelInfo.read(tmp_path / "export").example
    with pytest.warns(UserWarning, match="only the first 6"):
        load_predictor(tmp_path / "export").predict([row | {"boxes": str([[0, 0, 9, 9]] * 7)}])


def test_an_adversary_has_room_for_all_precomputed_regions(cache, tmp_path):
    data, losses = write_precomputed(tmp_path / "data"), []
    for last in (1, -1):
        np.save(data.root / "source/seq_1/f0_node_features.npy", [[1] * 8] * 8 + [[last] * 8])
        trial = tiny(cache, data, "val/source/ece", captioner={"adversary": "dann"})
        losses.append(trial.step()["train/loss"])
    assert all(map(math.isfinite, losses))
    assert losses[0] != losses[1]
