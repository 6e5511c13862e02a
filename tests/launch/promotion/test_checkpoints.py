"""Where `promote` finds a trial's checkpoint, and what it says when there is none."""

import shutil

import pytest

from tests.launch.tracking.mirrored import Mirrored
from trocar import InputError
from trocar.analysis.retention import LEADERS
from trocar.promotion.checkpoints import fetch_best
from trocar.tracking.models.registry import Registry


@pytest.fixture(scope="module")
def sweep(new_lab):
    """Trial 0 is not worth keeping, and the others are. Each test has a trial of its own."""
    made = Mirrored(new_lab().home, 0.1, *[0.5] * LEADERS)
    made.sync()
    return made


def fetch(sweep, number, scratch):
    return fetch_best(
        sweep.record, sweep.folder, sweep.record.trials[number], Registry(sweep.home), scratch
    )


def test_a_pruned_trial_can_be_trained_again(sweep, tmp_path):
    shutil.rmtree(sweep.folder.trial(0).local())
    with pytest.raises(InputError, match=r"removed to save disk.*trocar sweep \S+toy-trial-0.yaml"):
        fetch(sweep, 0, tmp_path)


def test_mlflows_copy_stands_in(sweep, tmp_path):
    shutil.rmtree(sweep.folder.trial(1).local())
    assert (fetch(sweep, 1, tmp_path).state / "weights").read_bytes() == b"w" * 100
    sweep.client.delete_run(sweep.run_id(1))
    with pytest.raises(InputError, match="neither in the sweep's folder nor in MLflow"):
        fetch(sweep, 1, tmp_path)


def test_a_damaged_checkpoint_is_called_so(sweep, tmp_path):
    (sweep.checkpoint(2) / "state/weights").write_bytes(b"both links change")
    with pytest.raises(InputError, match=r"epoch-0001-\w+ is damaged"):
        fetch(sweep, 2, tmp_path)


def test_a_record_that_lags_its_checkpoints_has_lost_nothing(sweep, tmp_path):
    sweep.train(3, 0.9)
    sweep.record.trials[3].history.pop()
    sweep.artifacts(3).delete("checkpoint")
    with pytest.raises(InputError, match=r"trained past the epochs in the record.*Run the sweep"):
        fetch(sweep, 3, tmp_path)
