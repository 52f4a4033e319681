"""Jobs that are no attempts: trying an asset, testing connections, reading live facts, and loading a bundle."""

from __future__ import annotations

import datetime as dt
import threading
from collections.abc import Callable

import attrs

from puppi.data.json_text import Json
from puppi.data.records import dump
from puppi.engine.execution.siblings import sibling_tasks
from puppi.engine.execution.tasks import attempt_task
from puppi.engine.execution.workers import Workers
from puppi.engine.planning.requests import Request
from puppi.engine.planning.situations import declaration_refusal, situation_of
from puppi.engine.versions.holds import last_read
from puppi.engine.versions.presence import missing_latests
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.project.manifest import Manifest
from puppi.project.modes import strategy_of
from puppi.protocol.assignments import LoadTask, ProbeTask, Purpose

_PROBE_SECONDS = 60
_MAX_PREVIEW_ROWS = 10_000
# Far past any real commit, so that a previewed delta comes after them all.
_PREVIEW_COMMIT = 2**40


def trial_request(manifest: Manifest, key: str, label: str | None) -> Request:
    """Build the request for one asset or partition, or raise if there is no such."""
    request = Request(select=(manifest.asset(key).key,), partitions=() if label is None else (label,))
    request.selected_keys(manifest, dt.datetime.now(dt.UTC))
    return request


def preview_asset(
    workers: Workers,
    key: str,
    label: str | None,
    limit: int,
    log: Callable[[str, str], None],
    cancel: threading.Event | None = None,
) -> Json:
    """Run an asset's producer and checks, store nothing, and report the first rows."""
    workspace, manifest, now = workers.workspace, workers.manifest, dt.datetime.now(dt.UTC)
    workspace.check_variables(manifest)
    asset, request = manifest.asset(key), trial_request(manifest, key, label)
    with (
        workspace.pin([key, *asset.deps]),
        workspace.storages(manifest) as storages,
        workers.open_executor() as executor,
    ):
        planner = workspace.planner(manifest, asset)
        if refusal := declaration_refusal(planner, request):
            raise PuppiError(refusal)
        units = planner.units(request, now) or [planner.unit(None, request)]
        if (unit := attrs.evolve(units[-1], due=True)).lacking:
            raise PuppiError(
                f"{key} reads {unit.lacking[0]}, which has no data yet. First: `puppi run +{unit.lacking[0]}`."
            )
        missing, read = missing_latests(workspace, storages, planner), last_read(workspace, storages, planner)
        situation = situation_of(planner, unit, request, missing, read)
        # With no delta waiting there would be nothing to see, so it shows a full build.
        restart = strategy_of(asset).plan(situation).nothing_new
        task = attempt_task(workspace, planner, unit, attrs.evolve(situation, forced=True, full_refresh=restart))
        task = attrs.evolve(
            task,
            purpose=Purpose.PREVIEW,
            crowd=1 if asset.role is Role.MODEL else None,
            preview_rows=min(max(limit, 1), _MAX_PREVIEW_ROWS),
            allocation=attrs.evolve(task.allocation, commit=_PREVIEW_COMMIT),
        )
        outcome = workers.run_unrecorded(executor, workers.attempt_job(task), log, cancel)
    for host in manifest.assets:
        for moved in (check for check in host.checks if check.owner == key):
            log("info", f"The check {moved.name} runs with {host.key}, and so was not tried.")
    checks = [{**dump(check), "partition": output.partition} for output in outcome.outputs for check in output.checks]
    return {
        "asset": key,
        "partition": unit.label,
        "passed": not any(output.blocked for output in outcome.outputs),
        "row_count": sum(output.written for output in outcome.outputs),
        "rows": outcome.preview,
        "checks": workspace.redactor.data(checks),
    }


def expect_loadable(workers: Workers) -> None:
    """Raise unless a worker can load the pipeline, and has all that it imports."""
    with workers.open_executor() as executor:
        job = workers.job(LoadTask(), (), name="the pipeline", timeout=_PROBE_SECONDS)
        outcome = workers.run_unrecorded(executor, job)
    expected = {asset.key for asset in workers.manifest.assets if not asset.generated}
    if lacking := sorted(expected - set(outcome.declared)):
        raise PuppiError(
            f"The pipeline does not declare {lacking[0]!r} when the engine loads it. A bundle holds only code and SQL, "
            "so declare assets without reading other files or variables."
        )


def probe_connections(workers: Workers) -> list[Json]:
    """Test each connection from a worker, in the way that the assets use it."""
    workspace, manifest = workers.workspace, workers.manifest
    roles = {asset.storage: asset.role for asset in manifest.assets if asset.storage in asset.needed_connections}
    targets = {asset.connection for asset in manifest.assets if asset.role is Role.DESTINATION}
    diagnoses, reports = sibling_tasks(workers, "diagnose", manifest.by_key), []
    with workers.open_executor() as executor:
        for name, spec in manifest.connections.items():
            try:
                if name in targets:
                    workspace.connection(manifest, name).expect_writable()
                own = [task for task in diagnoses if task.connection == name]
                tasks = [ProbeTask(connection=name, role=roles.get(name)), *own]
                jobs = [workers.job(task, [name], name=name, timeout=_PROBE_SECONDS) for task in tasks]
                details = [workers.run_unrecorded(executor, job).detail for job in jobs]
                ok, detail = True, ". ".join(filter(None, details))
            except PuppiError as error:
                ok, detail = False, workspace.redactor.text(str(error))
            reports.append({"connection": name, "type": spec.type, "ok": ok, "detail": detail})
    return reports


def read_facts(workers: Workers) -> Json:
    """Ask the producers how their assets stand outside Puppi. Return `facts` or an `error`, by key."""
    found: Json = {}
    if tasks := sibling_tasks(workers, "inspect", workers.manifest.by_key):
        with workers.open_executor() as executor:
            for task in tasks:
                try:
                    job = workers.job(task, [task.connection], name=task.producer, timeout=_PROBE_SECONDS)
                    facts = workers.run_unrecorded(executor, job).facts
                    found |= {each.key: {"facts": facts.get(each.key, {}), "error": None} for each in task.assets}
                except PuppiError as error:
                    fault = workers.workspace.redactor.text(str(error))
                    found |= {each.key: {"facts": {}, "error": fault} for each in task.assets}
    return found
