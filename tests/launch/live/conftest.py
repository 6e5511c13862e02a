import os
import re
import sys
from types import SimpleNamespace

import pytest
from PIL import Image

from tests.launch.tracking.mirrored import Mirrored, constant_model
from tests.programs import absent, background, free_ports, program


@pytest.fixture(scope="module")
def served(new_lab):
    """`trocar ui` on a home with a finished sweep, its model, and a sweep that is damaged."""
    lab, (port,) = new_lab(), free_ports(1)
    sweep = Mirrored(lab.home, 0.5, 0.7, 0.6)
    sweep.record.update(finished=True)
    sweep.sync()
    sweep.promote(constant_model(lab.folder, "a"))
    Image.new("RGB", (64, 48), "red").save(sweep.artifacts(0).folder / "overlay.png")
    (lab.home / "sweeps/broken").mkdir()
    (lab.home / "sweeps/broken/record.jsonl").write_text("not\njson\n")
    command = [sys.executable, "-m", "trocar", "ui", "--port", port, "--home", lab.home]
    with background(command, lab.folder / "ui.txt", dict(os.environ)) as ui:
        ui.until(lambda: "Ctrl-C" in ui.output)
        link, token = re.search(r"(http\S+token=(\w+))\n", ui.output).groups()
        address = f"http://127.0.0.1:{port}"
        frame = f"{address}/get-artifact?run_id={sweep.run_id(0)}&path=checkpoint/pictures/1.png"
        yield SimpleNamespace(
            lab=lab,
            sweep=sweep,
            ui=ui,
            port=port,
            link=link,
            token=token,
            address=address,
            frame=frame,
        )
    lab.close()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import Error, sync_playwright

    with sync_playwright() as playwright:
        try:
            yield playwright.chromium.launch(executable_path=program("chromium"))
        except Error as error:
            absent(f"Chromium does not start: {error}")
