"""The CUDA branches of both pipelines, on an emulated device."""

import ctypes.util
import re
import sys

import pytest

from benchmarks.gpu_check.cases import trainings
from benchmarks.gpu_check.checks import all_checks
from tests.gpu.emulation import compile_guard
from tests.programs import REPOSITORY, program, run
from trocar_trainables.pipeline import find_pipeline
from trocar_trainables.reports.portable.generator import ARCHITECTURES
from trocar_trainables.segmentation.params import Head, Loss, Optimizer, Sampler


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """The command of a Python that has the emulated card, and neither Ray, Optuna nor MLflow."""
    program("g++")
    library = compile_guard(tmp_path_factory.mktemp("guard"))
    return [sys.executable, "-m", "tests.gpu.emulation", str(library)]


def rows(output):
    found = re.findall(r"^(\S.*?)  +(ok|FAILED) +\d+ s  (.*)", output, re.MULTILINE)
    return {name: (verdict, text) for name, verdict, text in found}


@pytest.fixture(scope="module")
def planted(python):
    done = run(*python, "-m", "tests.gpu.planted", cwd=REPOSITORY)
    assert done.returncode == 0, done.stdout
    return rows(done.stdout)


def test_make_gpu_check_passes(python):
    settings = f"PYTHON={' '.join(python)}", "ARGS=--size=tiny --minutes=30"
    done = run(program("make"), "gpu-check", *settings, cwd=REPOSITORY)
    verdicts = {name: verdict for name, (verdict, _) in rows(done.stdout).items()}
    assert verdicts == dict.fromkeys(all_checks("tiny"), "ok"), done.stdout
    assert done.returncode == 0


@pytest.mark.parametrize("size", ["paper", "tiny"])
def test_the_cases_are_valid_and_use_every_component(size):
    chosen = {"segmentation": [], "reports": []}
    for case in trainings(size).values():
        chosen[case.pipeline].append(find_pipeline(case.pipeline).Params(**case.params))
    for kind in (Head, Loss, Sampler, Optimizer):
        assert {getattr(each, kind.kind).name for each in chosen["segmentation"]} == {
            *kind.built_in
        }
    assert {each.captioner.architecture for each in chosen["reports"]} == {*ARCHITECTURES}


WAITED = r"the host waited 3 times in 3 steps: planted\.py:\d+$"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a CPU tensor", r"on the same device.*aten\.mul"),
        ("a CPU tensor, stacked", r"on the same device.*aten\.stack"),
        ("item", WAITED),
        ("a mask", "the host waited"),
        ("a CPU index", "the host waited"),
        ("a blocking upload", WAITED),
        ("a read before its copy", "train/loss is nan"),
        ("crash", "its process crashed"),
        ("hang", "stopped after 4 s"),
        ("old card", r"\(sm_70\) is too old for PyTorch .*, which needs sm_75 or later"),
        ("full card", "cannot run a kernel: CUDA out of memory"),
    ],
)
def test_a_planted_fault_fails_its_row(planted, name, message):
    verdict, text = planted[name]
    assert verdict == "FAILED"
    assert re.search(message, text)


@pytest.mark.parametrize("name", ["nothing", "after a hang"])
def test_a_sound_row_passes_among_those_that_fail(planted, name):
    assert planted[name][0] == "ok"


def test_histograms_spread_their_additions_and_give_the_cpus_numbers(planted):
    assert planted["histograms"] == ("ok", "equal")


def test_measured_memory_leaves_out_spikes_only_in_the_first_epoch(planted):
    assert planted["memory"] == ("ok", "100 200")


def test_the_card_is_chosen_if_it_is_allowed_and_works(planted):
    assert (planted["devices"], planted["no room"]) == (("ok", "cuda cuda cpu"), ("ok", "cpu"))


def test_an_export_from_a_gpu_stores_the_outputs_of_a_cpu(planted):
    assert planted["probe"] == ("ok", "0.0")


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has a driver")
def test_without_a_driver_the_first_row_says_so_and_is_the_last():
    done = run(sys.executable, "-m", "benchmarks.gpu_check", cwd=REPOSITORY)
    assert done.returncode == 1
    (row,) = done.stdout.splitlines()
    assert re.search("^kernel +FAILED.*(libcuda.so.1, is missing|built without CUDA)", row)
