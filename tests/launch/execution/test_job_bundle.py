"""What `trocar submit` sends, and what it leaves."""

import sys

from tests.cluster.sweeps import Sweep
from tests.programs import succeed

PACK = """
import pathlib, sys
from trocar.execution.ray.jobs import pack
from trocar_spaces import load_space

pack(load_space("space.yaml"), pathlib.Path(sys.argv[1]))
"""


def test_only_the_modules_that_the_pipeline_needs_are_sent(tmp_path):
    lab, bundle = Sweep("bundle", tmp_path, tmp_path, {}).lab, tmp_path / "bundle"
    sent = {
        "gate.py": "def wait(path):\n    from helpers.deep import pause\n    import numpy, absent",
        "helpers/deep.py": "from . import unfinished",
        "helpers/unfinished.py": "def (",
        "helpers/classes.yaml": "[]",
    }
    left = {"my_passwords.py": "", "other.yaml": "", "helpers/.env": "", "helpers/model.pt": ""}
    for name, text in (sent | left).items():
        (lab / name).parent.mkdir(exist_ok=True)
        (lab / name).write_text(text)
    bundle.mkdir()
    succeed(sys.executable, "-P", "-c", PACK, bundle, cwd=lab)

    packed = {str(file.relative_to(bundle)) for file in bundle.rglob("*") if file.is_file()}
    assert packed == {"trocar-space.yaml", "my_lab.py", "toy.py", *sent}
    assert str(lab) not in (bundle / "trocar-space.yaml").read_text()
