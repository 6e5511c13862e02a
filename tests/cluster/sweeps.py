"""A user with a folder of their own code and a space, who types trocar's commands."""

import json
import shutil
import sys
from collections import defaultdict

import trocar
from tests.programs import REPOSITORY, background, run


class Sweep:
    """Four trials of three epochs. While the gate is closed, each waits inside its second epoch."""

    def __init__(self, name, folder, home, environment):
        self.name, self.folder, self.home, self.environment = name, folder, home, environment
        self.gate, self.log, self.lab = folder / "gate", folder / "epochs.jsonl", folder / "lab"
        shutil.copytree(REPOSITORY / "tests/cluster/lab", self.lab)
        shutil.copy(REPOSITORY / "tests/toy.py", self.lab)
        self.log.touch()
        space = {
            "name": name,
            "pipeline": "my_lab:Gated",
            "data": {"log": str(self.log), "gate": str(self.gate)},
            "budget": {"trials": 4, "epochs": 3},
            "search": {"early_stopping": False, "sampler": "random"},
            "params": {"x": {"uniform": [0, 1]}},
        }
        (self.lab / "space.yaml").write_text(json.dumps(space))

    def _variables(self, changes):
        variables = self.environment | {"TROCAR_HOME": str(self.home)} | changes
        return {name: value for name, value in variables.items() if value is not None}

    def run(self, *words, code=0, **changes):
        """Run `trocar WORDS` with these variables changed, and return what it printed."""
        done = run(*TROCAR, *words, env=self._variables(changes), cwd=self.lab)
        assert done.returncode == code, done.stdout
        assert "Traceback" not in done.stdout
        return done.stdout

    def start(self, *words, program=None, **changes):
        command = [*(program or TROCAR), *words]
        log = self.folder / f"output-{len(list(self.folder.glob('output-*')))}.log"
        return background(command, log, self._variables(changes), cwd=self.lab)

    def steps(self):
        """Every epoch that has been begun."""
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    def held(self, count):
        """The second epochs, once `count` have begun and their first ones are in the record."""
        held = [step for step in self.steps() if step["epoch"] == 2]
        ready = len(held) >= count and sum(t["epochs"] == 1 for t in self.trials()) >= count
        return held if ready else None

    def epochs(self):
        """For each configuration, the epochs that it began, in order."""
        begun = defaultdict(list)
        for step in self.steps():
            begun[step["x"]].append(step["epoch"])
        return dict(begun)

    def trials(self):
        return trocar.status(self.name, home=self.home)["trials"]

    def states(self):
        return [trial["state"] for trial in self.trials()]


# Like the installed command, this leaves the working folder off the module path.
TROCAR = [sys.executable, "-P", "-m", "trocar"]
