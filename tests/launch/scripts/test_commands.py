"""Sweeping commands: their words, their output, pausing and stopping them, and their failures."""

import json
import os
import signal
import sys
from collections import Counter
from textwrap import dedent

import psutil
import pytest
import yaml

import trocar
from tests.programs import is_alive, wait_until
from trocar import InputError, RunError
from trocar_spaces import load_space

TRAIN = """
import argparse, json, os, subprocess, sys, time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--x", type=float, default=0.5)
parser.add_argument("--epochs", type=int, default=9)
parser.add_argument("--folder", type=Path)
parser.add_argument("--order", default="print")
options = parser.parse_args()
state = options.folder and options.folder / "state.json"
if state:
    (options.folder / "vocabulary.json").write_text("{}")
resumes = state and state.exists() and "forget" not in options.order
for epoch in range(json.loads(state.read_text()) + 1 if resumes else 1, options.epochs + 1):
    slow_start = "start-slowly" in options.order
    time.sleep(4 if slow_start and epoch == 1 and options.x > 0.8 else 0.1 if slow_start else 0.3)
    line = {"x": options.x, "shape": "", "epoch": epoch, "pid": os.getpid()}
    with open("log.jsonl", "a") as log:
        print(json.dumps(line), file=log)
    for act in options.order.split():
        score = f"Score: {options.x * (1 - 0.5**epoch)}"
        if act == "print":
            print(score)
        elif act == "redraw":
            print(f"\\r{score}", end="")
        elif act == "wait":
            time.sleep(0.1)
        elif act == "other":
            (options.folder / "other.pt").write_text(str(epoch))
        elif act == "link":
            (options.folder / f"epoch-{epoch}").write_text(str(epoch))
            state.unlink(missing_ok=True)
            state.symlink_to(f"epoch-{epoch}")
        elif act == "save" or (act == "save-sometimes" and epoch % 2 == 0):
            with state.open("w") as file:
                time.sleep(0.1)
                file.write(str(epoch))
"""
SCORE = {"score": {"direction": "max", "pattern": r"Score: (\S+)"}}


@pytest.fixture
def define(lab):
    def write(code=TRAIN, words="", trials=1, epochs=3, **keys):
        (lab.folder / "train.py").write_text(dedent(code))
        space = {
            "command": f"{sys.executable} train.py {words}",
            "metrics": SCORE,
            "budget": {"trials": trials, "epochs": epochs},
            "resources": {"gpus": 0},
        }
        lab.file.write_text(yaml.safe_dump(space | keys, sort_keys=False))

    return write


def in_order(values):
    """Keys that try these values of `x`, one after another."""
    return {
        "trials": len(values),
        "params": {"x": {"uniform": [0, 1]}},
        "search": {"start": [{"x": x} for x in values]},
        "resources": {"gpus": 0, "concurrency": 1},
    }


def curves(lab, name="score"):
    return [[epoch.metrics[name] for epoch in trial.history] for trial in lab.record().trials]


def words_of(lab, params):
    space = load_space(lab.file)
    given = space.pipeline_class().Params.model_validate(params)
    params = given.model_dump(mode="json", by_alias=True, exclude_unset=True)
    return space.script.arguments(params, {"epochs": 3, "seed": 7}, lab.folder)[2:]


def test_a_value_stays_one_argument_whatever_it_holds(lab, define):
    text = "a b; $(touch owned) 'c' \"d\" {epochs} \\ é\n*"
    code = """
        import json, sys
        open("seen.json", "w").write(json.dumps(sys.argv[1:]))
        print("Score: 1")
    """
    params = {"placed": text, "other": text, "optimizer": {"betas": [0.9, 1]}}
    define(code, "--in=<{placed}> {{epochs}} ${now} {epochs}", params=params)
    lab.sweep()
    assert json.loads((lab.folder / "seen.json").read_text()) == [
        *(f"--in=<{text}>", "{epochs}", "${now}", "3"),
        *("--other", text, "--optimizer.betas", "[0.9, 1]"),
    ]


def test_values_are_written_so_that_argparse_reads_them(lab, define):
    define("""
        parser.add_argument("--amp", action="store_true")
        parser.add_argument("--cuda", action=argparse.BooleanOptionalAction)
        parser.add_argument("--flip", type=bool)
        parser.add_argument("--size", type=int, nargs=2)
    """)
    assert words_of(lab, {"size": [3, 4]}) == ["--size", "3", "4"]
    params = {"amp": True, "cuda": False, "flip": False, "other": False, "none": None}
    assert words_of(lab, params) == ["--amp", "--no-cuda", "--flip", "", "--other", "False"]
    assert words_of(lab, {"amp": False, "a": -1e-5, "b": "-x"}) == ["--a", "-0.00001", "--b=-x"]


def test_a_placed_option_follows_the_same_rules(lab, define):
    code = 'add_argument("--amp", action="store_true"); add_argument("--bs", type=int)'
    words = "--amp {mixed} --lr={rate} --bs {size} {flag}"
    params = {"mixed": True, "rate": None, "size": 4, "flag": None}
    define(code, words, params=params)
    assert words_of(lab, params) == ["--amp", "--bs", "4"]
    with pytest.raises(InputError, match=r"params.size: .* Write \{logint: \[2, 64\]\}"):
        load_space(lab.file, ["params.size={loguniform: [2, 64]}"])


@pytest.mark.parametrize(
    ("command", "wrapper"),
    [
        ("bash run.sh", "cd src; python train.py"),
        ("./run", 'exec python "$(dirname "$0")/src/train.py" "$@"'),
        ("sh run.sh", "python -m src.train --out results.yaml"),
        ("bash -c 'python src/train.py --out=results.yaml'", ""),
    ],
)
def test_a_script_is_found_behind_its_wrapper(lab, define, command, wrapper):
    (lab.folder / "src").mkdir()
    for name in ("src/train.py", "results.yaml"):
        (lab.folder / name).touch()
    for name in ("run", "run.sh"):
        (lab.folder / name).write_text(wrapper)
    define(command=command)
    found = set(load_space(lab.file).script.files().values())
    assert found - {lab.folder / "run", lab.folder / "run.sh"} == {lab.folder / "src/train.py"}


@pytest.mark.parametrize("text", ["adam", "007", "true", "a, b", "it's", "C:\\", "${x}", "\\'", ""])
def test_hydra_reads_text_as_text(lab, define, text):
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from omegaconf import OmegaConf

    define(words="+placed={a}", arguments="hydra", params={"a": 1})
    words = words_of(lab, {"a": text, "model": {"name": text, "sizes": [1e-5, None, text]}})
    parsed = {o.key_or_group: o.value() for o in OverridesParser.create().parse_overrides(words)}
    assert OmegaConf.to_container(OmegaConf.create(parsed), resolve=True) == {
        "placed": text,
        "model.name": text,
        "model.sizes": [1e-5, None, text],
    }


@pytest.mark.parametrize(
    ("name", "read"), [("config", yaml.safe_load), ("config.json", json.loads)]
)
def test_a_config_file_takes_the_place_of_the_options(lab, define, name, read):
    define(words=f"--config {{{name}}} --seed {{seed}}")
    params = {"rate": 1e-5, "model": {"name": "no"}}
    _, file, *rest = words_of(lab, params)
    assert (read((lab.folder / file).read_text()), rest) == (params, ["--seed", "7"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"command": "python train.py > log"}, "'>' needs a shell"),
        ({"command": "cd src && python train.py"}, "'&&' needs a shell"),
        ({"command": "A=1 python train.py"}, "Begin the command with `env`"),
        ({"command": "python 'train.py"}, "No closing quotation"),
        ({"command": "python train.py {epoch}"}, "no parameter: did you mean 'epochs'"),
        ({"command": "python\xa0train.py"}, "no-break spaces"),
        ({"command": None}, "give a `command` to run"),
        ({"metrics": None}, "metrics: is required"),
        ({"metrics": {"a": "maximize"}}, "'max' or 'min'"),
        ({"metrics": {"a": {"direction": "max", "pattern": "a: ("}}}, "no regular expression"),
        ({"metrics": {"a": {"direction": "max", "pattern": "a: .+"}}}, "needs one group"),
        ({"pipeline": "segmentation"}, "not both"),
        ({"data": {"root": "here"}}, "Move it into `params`"),
        ({"confirm": {}}, "Put {seed} into the command"),
        ({"params": {"x": "interval(0, 1)"}}, r"Write \{uniform: \[0, 1\]\}"),
        ({"folder": "absent"}, "is no folder"),
        ({"params": {"epochs": {"uniform": [1, 4]}}}, "params.epochs"),
    ],
)
def test_a_space_that_cannot_work_is_refused_by_name(lab, define, keys, message):
    define(**keys)
    with pytest.raises(InputError, match=message):
        load_space(lab.file)


def test_a_script_that_cannot_resume_is_stopped_and_never_trained_twice(lab, define):
    define(words="--epochs {epochs}", epochs=4, **in_order([0.5, 0.4, 0.3, 0.9, 0.2]))
    status = lab.sweep()
    assert [trial["epochs"] for trial in status["trials"]] == [4, 4, 1, 4, 1]
    assert [trial["state"] for trial in status["trials"]].count("stopped") == 2
    assert (status["best"]["trial"], status["best"]["value"]) == (3, 0.9 * (1 - 0.5**4))

    # A larger budget would promote a paused trial, and the trial at 0.3 is next in line.
    lab.sweep("budget.trials=6", "params.x.uniform=[0, 1.5]")
    assert len(lab.trained()) == sum(map(len, curves(lab)))
    assert not lab.repeats()


@pytest.mark.parametrize(
    ("order", "lengths"),
    [
        ("print wait save", [4, 1, 1]),
        ("save wait redraw", [4, 1, 1]),
        ("start-slowly save wait wait wait print", [4, 1, 1]),
        ("other print wait link", [4, 1, 1]),
        ("print other wait save", [4, 1, 1]),
        ("print save-sometimes", [4, 2, 2]),
    ],
)
def test_a_script_that_can_resume_pauses_and_repeats_no_epoch(lab, define, order, lengths):
    words = f"--epochs {{epochs}} --folder {{checkpoint}} --order '{order}'"
    # The first is the baseline, which never pauses.
    define(words=words, epochs=4, **in_order([0.1, 0.9, 0.8, 0.7]))
    lab.sweep()
    assert curves(lab)[1:] == [
        [x * (1 - 0.5**epoch) for epoch in range(1, length + 1)]
        for x, length in zip([0.9, 0.8, 0.7], lengths, strict=True)
    ]
    assert len(lab.trained()) == 4 + sum(lengths)
    legs = {line["pid"] for line in lab.trained() if line["x"] == 0.9}
    assert len(legs) == (2 if "sometimes" in order else 3)


def test_a_script_that_saves_but_starts_afresh_fails(lab, define):
    words = "--epochs {epochs} --folder {checkpoint} --order 'save print forget'"
    define(words=words, epochs=6, **in_order([0.1, 0.9]))
    assert "reports the same epochs after a pause" in lab.sweep()["trials"][1]["error"]


def test_a_script_has_time_to_clean_up_after_ctrl_c(lab, define):
    code = """
        import pathlib, signal, time
        def clean_up(*_):
            time.sleep(0.5)
            pathlib.Path("cleaned").touch()
            exit(1)
        signal.signal(signal.SIGTERM, clean_up)
        pathlib.Path("started").touch()
        time.sleep(600)
    """
    define(code)
    driver = lab.start("sweep", lab.file)
    wait_until((lab.folder / "started").exists)
    os.killpg(driver.pid, signal.SIGINT)
    assert driver.wait(60) == 130
    assert (lab.folder / "cleaned").exists()
    assert lab.status()["trials"][0]["state"] == "paused"


def test_a_killed_sweep_leaves_no_process_and_resumes(lab, define):
    child = "subprocess.Popen(['sleep', '600'], start_new_session=True)\nstate ="
    define(
        TRAIN.replace("state =", child, 1), "--epochs {epochs}", epochs=4, **in_order([0.5, 0.4])
    )
    driver = lab.start("sweep", lab.file)
    wait_until(lambda: len(lab.trained()) >= 4 + 2)
    family = psutil.Process(driver.pid).children(recursive=True)
    assert "sleep" in {process.name() for process in family}
    os.kill(driver.pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, family)), 30)

    assert "trial 1 is trained again from its start" in lab.run("sweep", lab.file)
    assert [len(curve) for curve in curves(lab)] == [4, 4]
    assert Counter(line["x"] for line in lab.trained())[0.5] == 4


def test_a_script_that_ignores_sigterm_is_killed_with_its_daemons(lab, define):
    code = """
        import os, signal, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if not os.fork():
            os.setsid()
            if os.fork():
                os._exit(0)
        with open("pids", "a") as pids:
            print(os.getpid(), file=pids)
        while True:
            time.sleep(0.1)
            print("Score: 1")
    """
    define(code)
    assert lab.sweep()["trials"][0]["epochs"] == 3
    pids = list(map(int, (lab.folder / "pids").read_text().split()))
    assert len(pids) == 2
    assert not any(map(psutil.pid_exists, pids))


@pytest.mark.parametrize(
    ("scores", "words", "curve", "note"),
    [
        ([1, 2], "", [1, 2], None),
        ([1, 2, 3, 5, 4], "{epochs}", [1, 2, 5], "the best of its further reports counts"),
        ([1, 2, 3, 5, 4], "", [1, 2, 3], "is stopped once it trains past budget.epochs"),
    ],
)
def test_a_script_may_report_fewer_or_more_epochs(lab, define, capsys, scores, words, curve, note):
    define(f"import time\nfor s in {scores}: time.sleep(0.1); print('Score:', s)", words)
    assert lab.sweep()["trials"][0]["state"] == "completed"
    assert curves(lab) == [curve]
    told = capsys.readouterr().out
    assert note in told if note else "Note" not in told


def test_metrics_on_lines_of_their_own_join_their_epoch(lab, define):
    code = r"""
        import sys
        print("size: 7")
        for epoch in (1, 2, 3):
            for batch in (1, 2):
                print(f"\rloss={10 * epoch + batch}", end="", file=sys.stderr)
            print(f"\n\x1b[32mScore: {epoch}.\x1b[0m\r")
            print(f"late: {-epoch}")
        print("test: 9", end="")
    """
    patterns = {"loss": r"loss=(\d+)", "late": r"^late: (\S+)", "size": r"size: (\d+)$"}
    patterns["test"] = r"test: (\d+)"
    others = {name: {"direction": "min", "pattern": text} for name, text in patterns.items()}
    define(code, metrics=SCORE | others, constraints={"size": {"max": 10}})
    lab.sweep()
    assert [epoch.metrics for epoch in lab.record().trials[0].history] == [
        {"score": n, "loss": 10 * n + 2, "late": -n, "size": 7} | ({"test": 9} if n == 3 else {})
        for n in (1, 2, 3)
    ]


def test_huge_and_binary_output_does_no_harm(lab, define):
    code = """
        import os, sys
        for _ in range(30):
            sys.stdout.buffer.write(os.urandom(1 << 20) + b"x" * (1 << 20))
        print("\\nScore: 1\\nthe end")
    """
    define(code)
    assert lab.sweep()["best"]["value"] == 1
    log = (lab.home / "sweeps/toy/trials/0000/output.log").read_bytes()
    assert len(log) < 21 << 20
    assert log.endswith(b"the end\n")


@pytest.mark.parametrize(
    ("code", "keys", "message"),
    [
        ("print('Score: 1\\n' * 3); exit('no disk')", {}, r"exited with code 1.*\nno disk"),
        ("import os; os.abort()", {}, r"signal 6 \(Aborted\)"),
        ("print('score = 1')", {}, r"pattern of 'score' never matched.*\nscore = 1"),
        ("print('Score: high')", {}, "took 'high', which is no number"),
        ("print('Score: nan')", {}, "score is nan in epoch 1"),
        ("import trocar; trocar.log(scores=1)", {"metrics": {"score": "max"}}, "only scores"),
        ("", {"command": "no-such-program"}, "cannot run 'no-such-program'"),
        (
            "import time\nwhile True: print('waiting'); time.sleep(0.1)",
            {"budget": {"timeout_minutes": 0.02}},
            r"no epoch for 0.02 minutes.*\nwaiting",
        ),
    ],
)
def test_a_failure_names_its_cause(lab, define, code, keys, message):
    define(code, **keys)
    with pytest.raises(RunError, match=f"(?s){message}"):
        lab.sweep()
    assert lab.status()["trials"][0]["state"] in ("failed", "diverged")


def test_an_edit_to_the_script_its_imports_or_its_configs_is_noticed(lab, define):
    code = """
        import helper
        if False: hydra.main(config_path="conf", config_name="a")
        print("Score: 1")
    """
    (lab.folder / "conf/model").mkdir(parents=True)
    edited = ["train.py", "helper.py", "base.yaml", "conf/model/small.yaml"]
    for name in edited:
        (lab.folder / name).touch()
    define(code, "--config=base.yaml --out log.jsonl")
    lab.sweep()
    for name in (*edited, "log.jsonl"):
        with (lab.folder / name).open("a") as file:
            file.write("\n# edited")
    with pytest.raises(InputError) as refusal:
        lab.sweep()
    named = {line.split()[0] for line in str(refusal.value).splitlines() if "has changed" in line}
    assert named == {str(lab.folder / name) for name in edited}
    with pytest.raises(InputError, match="command: "):
        lab.sweep("command=python other.py")


def test_check_shows_the_command_and_train_runs_it_once(lab, define, capsys):
    define(words="--epochs {epochs}", epochs=2, params={"x": {"uniform": [0, 1]}})
    trocar.check(lab.file, home=lab.home)
    assert "train.py --epochs 2 --x 0.5" in capsys.readouterr().out
    assert trocar.train(lab.file, home=lab.home)["history"] == [{"score": 0.25}, {"score": 0.375}]
