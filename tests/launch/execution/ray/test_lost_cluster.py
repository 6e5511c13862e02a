"""A driver whose Ray has died still closes its runs, and says one line."""

from contextlib import suppress

import psutil

from tests.launch.execution.test_faults import SLOW_EPOCHS, start_training


def last_words(driver):
    lines = driver.output.read_text().splitlines()[1:]
    return [line for line in lines if not line.startswith(("trial ", "Bringing MLflow"))]


def test_sigterm_stops_a_driver_whose_cluster_is_killed_at_the_same_moment(lab):
    lab.define(trials=100, params=SLOW_EPOCHS)
    driver = start_training(lab)
    family = psutil.Process(driver.pid).children(recursive=True)
    driver.terminate()
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    # If it waited for the cluster, Ray would abort it with the code 1.
    assert driver.wait(120) == 143
    assert last_words(driver) == ["Stopped. The same command carries on from here."]
    lab.assert_mirrored()


def test_a_driver_whose_node_has_died_ends_by_itself(lab):
    lab.define(trials=100, params=SLOW_EPOCHS)
    driver = start_training(lab)
    (raylet,) = (each for each in psutil.Process(driver.pid).children() if each.name() == "raylet")
    raylet.kill()
    assert driver.wait(120) == 1
    (line,) = last_words(driver)
    assert line.startswith("Error: The Ray cluster is gone.")
    lab.assert_mirrored()
