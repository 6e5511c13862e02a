"""A sweep is the same whichever executor runs its legs."""

import pytest

from tests.launch.records import start_record
from trocar.console.progress import Display
from trocar.execution.coordinator import Coordinator
from trocar.execution.executor import DirectExecutor
from trocar.execution.input_files import InputFiles
from trocar.search.planner import Planner
from trocar.storage.home import Home


def test_a_sweep_in_this_process_stops_resumes_and_ends_as_on_ray(lab, shared_ray):
    lab.sweep("name=on-ray", "resources.concurrency=1")
    record, store, display = start_record(lab), Home.at(lab.home).sweep("toy"), Display(True)

    def run(check):
        files = InputFiles(record.space, lab.home)
        coordinator = Coordinator(record, store, Planner(record), files, display, check)
        with display.following(record):
            DirectExecutor("cpu").run(coordinator)
        coordinator.finish()

    with pytest.raises(ZeroDivisionError):
        run(lambda: 1 / (3 - len(record.trials)))
    run(lambda: None)

    def results(name):
        return [(t["params"], t["state"], t["value"]) for t in lab.status(name)["trials"]]

    assert results("toy") == results("on-ray")
    assert lab.checkpoints("toy") == lab.checkpoints("on-ray")
