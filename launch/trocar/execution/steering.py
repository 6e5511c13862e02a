"""The driver carrying out requests: trials to add or stop, and changes to the space."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from trocar.analysis.verdict import act_line, choices_line
from trocar.execution import asking
from trocar.execution.coordinator import Coordinator, Listener
from trocar.execution.inbox import Inbox
from trocar.execution.input_files import InputFiles
from trocar.execution.overrides import Loaded, as_words
from trocar.execution.preflight import check_params, require_files
from trocar.execution.resume import Run
from trocar.search.planner import Planner
from trocar.search.samplers import find_sampler
from trocar.store.header import Act, Splitting
from trocar.store.record import Record
from trocar.store.requests import Request
from trocar.store.trial import Trial
from trocar.text import without_secrets
from trocar_spaces.picking import picked
from trocar_spaces.tree import Choices
from trocar_spaces.validation import param_problems
from trocar_trainables import InputError


class Steering:
    """`document` is the space as its file has it."""

    def __init__(
        self, run: Run, document: dict[str, Any], record: Record, inbox: Inbox, listener: Listener
    ) -> None:
        self._run, self._document, self._record = run, document, record
        self._inbox, self._listener = inbox, listener

    def answer(self, coordinator: Coordinator) -> None:
        record = self._record
        for number, request in self._inbox.take():
            try:
                change, text = self._prepare(request, coordinator), ""
            # The user's own validators may raise anything, and no request may end the sweep.
            except Exception as error:
                change, text = None, str(error) if isinstance(error, InputError) else repr(error)
            now = datetime.now().astimezone().isoformat(timespec="seconds")
            with record.together():
                text = without_secrets(change() if change else text)
                act = Act(request=number, by=request.by, time=now, text=text, refused=not change)
                record.update(acts=[*record.header.acts, act])
            self._listener.tell(act_line(act))
            if change and request.kind == "extend":
                coordinator.replan(Planner(record, self._run.warm_start), self._run.files)

    def _prepare(self, request: Request, coordinator: Coordinator) -> Callable[[], str]:
        """Check a request, and change nothing. Returns what carries it out and says so."""
        record, space = self._record, self._record.space
        asking.check(record, space, request)
        if request.kind == "extend":
            run = self._changed_run(request.values)
            return partial(self._extend, run, run.split(record), request.values)
        trial = None if request.trial is None else record.trial(request.trial)
        if request.values and request.kind == "add":
            base = trial.choices if trial else space.locate({})
            choices = space.complete(picked(space.tree, request.values, base))
            if problems := param_problems(space, choices):
                raise InputError(*problems)
            if not (trial := record.find(choices)):
                return partial(self._add, choices, coordinator)
            asking.require_unfinished(record, trial)
        assert trial
        return partial(self._stop if request.kind == "stop" else self._go_on, trial, coordinator)

    def _add(self, choices: Choices, coordinator: Coordinator) -> str:
        record = self._record
        trial = record.add_trial(choices, 0)
        record.update(added=[*record.header.added, trial.number])
        coordinator.put_first(trial)
        return f"Trial {trial.number} is added, and trains next: {choices_line(record, trial)}"

    def _go_on(self, trial: Trial, coordinator: Coordinator) -> str:
        coordinator.put_first(trial)
        return f"Trial {trial.number} goes on, to full length."

    def _stop(self, trial: Trial, coordinator: Coordinator) -> str:
        coordinator.stop(trial)
        return f"Trial {trial.number} is stopped for good."

    def _changed_run(self, changes: dict[str, Any]) -> Run:
        """It passes the checks that a new run with these overrides would."""
        run, home = self._run, self._run.store.home
        if edited := run.files.edited():
            raise InputError(f"{edited} has changed while the sweep ran. Undo that first.")
        space, overrides, _ = Loaded(run.space, run.overrides, self._document).changed(changes)
        require_files(space)
        check_params(space)
        find_sampler(space)
        earlier = [Record.read(home.existing_sweep(name)) for name in space.search.warm_start]
        files = InputFiles(space, home.cache)
        run = replace(run, space=space, overrides=overrides, files=files, warm_start=earlier)
        if not run.reconcile(self._record):
            raise InputError("the sweep would have to begin anew. Stop it, and run it again.")
        return run

    def _extend(self, run: Run, splitting: Splitting, changes: dict[str, Any]) -> str:
        self._run = run
        run.begin(self._record, splitting)
        return f"The sweep now has {as_words(changes)}"
