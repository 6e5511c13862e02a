import importlib.util
import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import softmax

from trocar_trainables.reports import score_captions
from trocar_trainables.reports.metrics.calibration import score_calibration
from trocar_trainables.reports.metrics.captions import official_meteor
from trocar_trainables.reports.portable.vocabulary import BOS, EOS, UNK, Vocabulary, tokenize


@pytest.fixture
def corpus(golden):
    found = golden("caption_metrics")
    return *([p[side] for p in found["pairs"]] for side in ("candidate", "reference")), found


def test_caption_scores_match_the_coco_toolkit(corpus):
    predictions, references, found = corpus
    scores, expected = score_captions(predictions, references), found["corpus"]
    assert scores.pop("meteor_stem") == pytest.approx(expected["METEOR_exact_stem"], abs=0.03)
    names = {f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)} | {
        "rouge_l": "ROUGE-L",
        "cider": "CIDEr",
    }
    assert scores == pytest.approx({k: expected[v] for k, v in names.items()}, abs=found["atol"])


def test_tokens_match_the_coco_toolkit(corpus):
    for pair in corpus[2]["pairs"]:
        for side in ("candidate", "reference"):
            assert tokenize(pair[side]) == pair[f"{side}_tokens"].split()


@pytest.mark.slow
def test_official_meteor_matches_the_coco_toolkit(corpus):
    if not (shutil.which("java") and importlib.util.find_spec("pycocoevalcap")):
        pytest.skip("needs Java and the meteor extra")
    assert official_meteor(*corpus[:2]) == pytest.approx(corpus[2]["corpus"]["METEOR"], abs=1e-6)


def test_perfect_and_empty_captions_bound_the_scores():
    references = ["hook is dissecting the gallbladder", "grasper holds a specimen bag"]
    perfect = score_captions(references, references)
    assert perfect == pytest.approx(dict.fromkeys(perfect, 1.0) | {"cider": 10.0})
    assert set(score_captions(["", ""], references).values()) == {0}
    with pytest.raises(ValueError, match="one prediction for each reference"):
        score_captions(["hook"], references)


def test_scoring_needs_no_torch():
    code = "import sys, trocar_trainables.reports; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_calibration_matches_ashukha_et_al(golden):
    found = golden("calibration")
    for case in found["cases"]:
        scores = score_calibration(softmax(case["logits"], 1), np.array(case["labels"]))
        assert scores == pytest.approx({name: case[name] for name in scores}, abs=found["atol"])


def test_the_vocabulary_drops_rare_words_and_restores_commas():
    vocabulary = Vocabulary.learn(["Hook is idle, grasper is idle."] * 2 + ["Clipper is idle"])
    ids = vocabulary.encode("clipper is idle")
    assert (ids[0], ids[1], ids[-1]) == (BOS, UNK, EOS)
    said = vocabulary.encode("grasper is is idle grasper is idle")
    assert vocabulary.decode(said) == "grasper is idle, grasper is idle"


def test_a_possessive_is_joined_to_its_word():
    vocabulary = Vocabulary.learn(["The hook's tip."] * 2)
    assert vocabulary.decode(vocabulary.encode("the hook's tip")) == "the hook's tip"
