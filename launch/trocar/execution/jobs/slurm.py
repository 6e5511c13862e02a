"""Writing, submitting and asking about the Slurm job of a sweep. `slurm.sh` is what it runs."""

import math
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trocar.execution.jobs.job import NoAnswerError
from trocar.storage.home import Home
from trocar.text import redact_uri
from trocar_spaces import Space
from trocar_spaces.paths import data_paths
from trocar_trainables import InputError
from trocar_trainables.hashing import digest

_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|CONNECTION_STRING|_SAS|JWT", re.IGNORECASE)
"""Of variables' names. One that matches by chance still reaches the job."""
_OPTIONS = re.compile(r"""-([^\n'"\\]|'[^\n']*'|"[^\n"\\]*")+""")
"""One line, whose quotes are closed."""
_ENDED = re.compile(r"CANCELLED|COMPLETED|DEADLINE|.*FAIL.*|OUT_OF.*|PREEMPTED|TIMEOUT")


@dataclass(frozen=True)
class SlurmJob:
    id: str
    log_file: str
    """It also tells the job from another that has the same number, as on another cluster."""

    @staticmethod
    def numbered(number: str) -> "SlurmJob":
        if not (facts := _facts(number)):
            raise InputError(f"Slurm has no job {number}, or has forgotten it.")
        return SlurmJob(number, facts.get("StdOut", ""))

    def exit_code(self) -> int | None:
        facts = _facts(self.id)
        state = facts["JobState"] if facts.get("StdOut") == self.log_file else ""
        if state and not _ENDED.fullmatch(state):
            return None
        if state == "CANCELLED":
            return 128 + signal.SIGTERM
        # Slurm forgets a job within minutes, so the job has written its code down.
        codes = re.findall(r"^The job ends with exit code (\d+)\.$", self.log(), re.MULTILINE)
        return int(codes[-1]) if codes else int(state != "COMPLETED")

    def log(self) -> str:
        file = Path(self.log_file)
        return file.read_text(errors="replace") if file.exists() else ""

    def cancel(self) -> None:
        if refusal := _ask("scancel", "--quiet", self.id).stderr.strip():
            raise InputError(refusal)


@dataclass(frozen=True)
class Batch:
    """The job that runs `trocar submit --here WORDS` in the working folder."""

    space: Space
    home: Home
    words: list[str]
    options: Sequence[str]
    """The user's own for `sbatch`."""
    image: Path | None

    def script(self, secrets: str = "") -> str:
        """`secrets` is the path of a file that sets variables."""
        if bad := [text for text in self.options if not _OPTIONS.fullmatch(text)]:
            raise InputError(f"--sbatch takes options such as --partition=gpu, and not {bad[0]!r}.")
        lines = [
            "#!/usr/bin/env bash",
            *(f"#SBATCH {option}" for option in [*self._defaults(), *self.options]),
            f"cd {shlex.quote(str(Path.cwd()))} || exit",
            f"python=({shlex.join(self._python())})",
            f"trocar_secrets={shlex.quote(secrets)}",
            f"set -- {shlex.join(self.words)}",
        ]
        return "\n".join([*lines, Path(__file__).with_suffix(".sh").read_text()])

    def submit(self) -> SlurmJob:
        """Slurm stores a job's script and environment, so secrets go by a file of the user's."""
        variables = {k: v for k, v in os.environ.items() if not k.startswith("RAY_AUTH_")}
        secret = [k for k, v in variables.items() if _SECRET.search(k) or redact_uri(v) != v]
        exports = [f"export {k}={shlex.quote(variables[k])}\n" for k in secret if k.isidentifier()]
        file = secrets_file(self.home, self.space.name)
        script = self.script(str(file) if exports else "")
        # They are in the script too, but there a variable such as SBATCH_PARTITION would win.
        options = shlex.split(" ".join(self.options))
        try:
            if exports:
                file.parent.mkdir(0o700, parents=True, exist_ok=True)
                file.touch(0o600)
                file.write_bytes(os.fsencode("".join(exports)))
            public = {name: text for name, text in variables.items() if name not in secret}
            answer = _ask("sbatch", "--parsable", *options, script=script, variables=public)
            if not (answer.returncode == 0 and (number := re.match(r"\d+$", answer.stdout))):
                raise InputError(" ".join((answer.stderr + answer.stdout).split()))
        except BaseException:
            file.unlink(missing_ok=True)
            raise
        return SlurmJob.numbered(number[0])

    def _defaults(self) -> list[str]:
        """A task for each trial, or for each GPU that trials share. Slurm chooses their nodes."""
        asked, gpus = self.space.resources, self.space.resources.gpus
        if gpus is None:
            gpus = "gpu" in _ask("sinfo", "--noheader", "--format=%G").stdout
        sharing = int(1 / gpus + 1e-6) if 0 < gpus < 1 else 1
        cpus = sharing * asked.cpus if asked.cpus else 8 if gpus else 4
        tasks = math.ceil((asked.concurrency or min(4, self.space.trials)) / sharing)

        def given(names: str) -> bool:
            return bool(re.search(rf"(^|\s)-({names})", " ".join(self.options)))

        own_gpus = given("G|-gpus|-gres[= ]")
        by_node = own_gpus or (given("N|-nodes") and not asked.concurrency)
        wanted = {
            "--ntasks-per-node=1" if by_node else f"--ntasks={tasks}": not given("n|-ntasks"),
            f"--gpus-per-task={math.ceil(gpus)}": gpus and not own_gpus,
            f"--cpus-per-task={math.ceil(cpus)}": not given("-cpus-per-gpu"),
            "--mem-per-cpu=4G": not given("-mem[= ]|-mem-per"),
        }
        return [
            f"--job-name={shlex.quote(self.space.name)} --output=trocar-%j.log --open-mode=append",
            "--time=24:00:00 --signal=B:USR1@300 --requeue",
            *(option for option, is_wanted in wanted.items() if is_wanted),
        ]

    def _python(self) -> list[str]:
        if not self.image:
            return [sys.executable, "-P"]
        if not self.image.exists():
            raise InputError(f"--image {self.image} does not exist. Build it with Apptainer.")
        paths = [str(Path.cwd()), str(self.home), *self.space.code, *data_paths(self.space)]
        paths += [self.space.folder] if self.space.folder else []
        local = dict.fromkeys(path for path in paths if Path(path).exists())
        options = [*["--nv"] * (self.space.resources.gpus != 0), *(f"--bind={p}" for p in local)]
        return ["apptainer", "exec", *options, str(self.image.absolute()), "python", "-P"]


def secrets_file(home: Home, sweep: str) -> Path:
    return Path.home() / ".trocar" / f"secrets-{digest([str(home), sweep])}"


def _facts(number: str) -> dict[str, str]:
    """What Slurm knows of a job, which is nothing some minutes after its end."""
    answer = _ask("scontrol", "show", "job", number)
    if answer.returncode and "Invalid job id" not in answer.stderr:
        raise NoAnswerError(f"Slurm does not answer: {' '.join(answer.stderr.split())}.")
    return dict(re.findall(r"^ +(StdOut|JobState)=(/.*|\w+)", answer.stdout, re.MULTILINE))


def _ask(
    *command: str, script: str = "", variables: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, input=script, env=variables, capture_output=True, text=True)
    except FileNotFoundError:
        raise InputError(f"there is no {command[0]} here. Use a login node of Slurm's.") from None
