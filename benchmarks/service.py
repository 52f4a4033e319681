"""Measures a real `puppi serve`: `python benchmarks/service.py`, with the `dev` extra installed."""

import contextlib
import json
import os
import re
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from puppi.testing import Project

ASSETS, ATTEMPTS, RUNS = 2000, 100_000, 1000


@contextlib.contextmanager
def served(pipeline):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "puppi_cli", "-C", folder, "serve", "--port", "0"]
        variables = {"PUPPI_API_TOKEN": "benchmark"}
        with subprocess.Popen(
            command, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as server:
            try:
                url = server.stdout.readline().split()[-1]
                project = Project(Path(folder, "project"))
                project.variables = variables | {"PUPPI_ENGINE_URL": url}
                project.write("src/pipeline.py", pipeline)
                project.json("env", "apply", "bindings.local.json")
                project.json("deploy")
                headers = {"Authorization": "Bearer benchmark"}
                with httpx.Client(base_url=f"{url}/api/v1", headers=headers, timeout=None, trust_env=False) as api:
                    yield project, api, Path(folder, ".puppi-server/state.db")
            finally:
                server.terminate()


def seconds(action):
    def once():
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(7))


def listing():
    pipeline = f"""
        from puppi import model

        for n in range({ASSETS}):
            reading = 'select * from {{{{ input("m/a%d") }}}}' % (n - 100)
            model(f"m/a{{n}}", sql=reading if n >= 100 else f"select {{n}} as n")
    """
    with served(pipeline) as (project, api, state):
        project.json("run")

        def through_the_api():
            assert len(json.loads(api.get("/environments/dev/assets?limit=5000").content)["items"]) == ASSETS

        before = seconds(through_the_api)
        # The past is copies of the one real run.
        with contextlib.closing(sqlite3.connect(state, timeout=60)) as db, db:
            columns = {
                table: ", ".join(
                    f'"{row[1]}"' for row in db.execute(f"pragma table_info({table})") if row[1] not in ("id", "run")
                )
                for table in ("runs", "attempts")
            }
            for _ in range(ATTEMPTS // ASSETS - 1):
                run = db.execute(
                    "insert into runs ({runs}) select {runs} from runs where id = 1".format(**columns)
                ).lastrowid
                db.execute(
                    "insert into attempts (run, {attempts}) select ?, {attempts} from attempts where run = 1".format(
                        **columns
                    ),
                    [run],
                )
        after, command = seconds(through_the_api), seconds(lambda: project.puppi("assets"))
        print(
            f"list {ASSETS:,} assets, seconds: {before:.2f} with one run, {after:.2f} with {ATTEMPTS:,} attempts, "
            f"ratio {after / before:.2f}"
        )
        print(f"  `puppi assets`, the whole command: {command:.2f}", flush=True)


def memory():
    pipeline = """
        import uuid
        from puppi import model, source

        source("s/a", run=lambda ctx: [{"token": uuid.uuid4()}])
        model("m/b", sql='select * from {{ input("s/a") }}')
    """
    with served(pipeline) as (_, api, _):
        for done in range(100, RUNS + 1, 100):
            last = [api.post("/environments/dev/runs", json={}).json()["id"] for _ in range(100)][-1]
            while not (run := api.get(f"/environments/dev/runs/{last}").json())["finished_at"]:
                time.sleep(0.5)
            assert run["status"] == "succeeded"
            resident = float(
                re.findall(r"^process_resident_memory_bytes (\S+)", api.get("/metrics").text, re.MULTILINE)[0]
            )
            print(f"after {done:,} runs: {resident / 2**20:.0f} MB", flush=True)


if __name__ == "__main__":
    for benchmark in (listing, memory):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
