"""GPUs are shared out, and nodes come and go."""

import ctypes.util
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.programs import namespaces

pytestmark = pytest.mark.slow


def test_a_node_that_joins_gets_work_and_its_loss_costs_no_finished_epoch(cluster, sweep):
    sweep.gate.touch()
    with sweep.start("sweep", "space.yaml") as driver:
        held = driver.until(lambda: sweep.held(3))
        assert sorted(step["gpus"] for step in held) == ["0", "1", "2"]
        assert {step["device"] for step in held} == {"cuda"}
        with cluster.visitor("3"):
            newcomer = driver.until(lambda: sweep.held(4))[-1]
            assert newcomer["gpus"] == "3"
        sweep.gate.unlink()
        assert driver.wait() == 0, driver.output

    assert "3 at a time, with 2 CPU and 1 GPU each" in driver.output
    assert driver.output.count("lost its worker") == 1
    assert sweep.states() == ["completed"] * 4
    epochs = sweep.epochs()
    assert epochs.pop(newcomer["x"]) == [1, 2, 2, 3]
    assert list(epochs.values()) == [[1, 2, 3]] * 3


def test_halves_of_gpus_are_packed_and_each_trial_sees_only_its_own(sweep):
    sweep.gate.touch()
    halves = ["resources.gpus=0.5", "budget.trials=6"]
    with sweep.start("sweep", "space.yaml", *halves) as driver:
        held = driver.until(lambda: sweep.held(6))
        sweep.gate.unlink()
        assert driver.wait() == 0, driver.output
    assert Counter(step["gpus"] for step in held) == {"0": 2, "1": 2, "2": 2}
    assert len({step["pid"] for step in held}) == 6


def test_a_trial_that_runs_out_of_a_shared_gpu_is_retried_with_more(sweep):
    hungry = ["resources.gpus=0.25", "budget.trials=1", "params.shape=hungry"]
    output = sweep.run("sweep", "space.yaml", *hungry)
    retries = [line.split(" and ")[-1] for line in output.splitlines() if "retrying" in line]
    assert retries == ["0.5 GPU", "1 GPU"]
    assert sweep.states() == ["completed"]


def test_a_node_that_cannot_see_the_home_or_the_data_is_named(cluster, sweep):
    shared = sweep.folder / "shared"
    (shared / "data").mkdir(parents=True)
    sweep.home = shared / "home"
    hide = 'mount -t tmpfs none "$0" && exec "$@"'
    blind = [*namespaces("--mount"), "sh", "-c", hide, shared]
    words = ["space.yaml", f"data.root={shared / 'data'}"]

    sweep.gate.touch()
    with sweep.start("sweep", *words) as driver, ExitStack() as stack:
        driver.until(lambda: sweep.held(3))
        stack.enter_context(cluster.visitor("3", blind))
        assert driver.wait() == 2, driver.output
        outputs = [driver.output, sweep.run("check", *words, code=2)]

    for output in outputs:
        assert f"(127.0.0.1) cannot see the home {sweep.home}." in output
        assert f"(127.0.0.1) cannot see the data {shared / 'data'}." in output
        assert output.count("cannot see") == 2
    assert "failed" not in sweep.states()


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has a driver")
def test_check_names_the_nodes_whose_gpus_have_no_driver(sweep):
    missing = "NVIDIA's driver library, libcuda.so.1, is missing."
    # The toy pipeline does not use PyTorch, so PyTorch's trouble need not be its own.
    output = sweep.run("check", "space.yaml")
    assert output.count(missing) == 1, output
    (note,) = (line for line in output.splitlines() if missing in line)
    assert note.startswith("Note: the GPU of")
    assert note.count("(127.0.0.1)") == 2

    module = sweep.lab / "my_lab.py"
    module.write_text(f"{module.read_text()}\nimport torch\n")
    assert missing in sweep.run("check", "space.yaml", code=2).splitlines()[-1]
