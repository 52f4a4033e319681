"""The scheduler, first with an injected clock, and then with the real one."""

import contextlib
import datetime as dt

import pytest

from puppi.build.builder import build
from puppi.discovery import Plugins
from puppi.engine.api.administration import LocalAdministration
from puppi.engine.hosting.deployments import make_active
from puppi.engine.hosting.host import Host
from puppi.engine.hosting.scheduler import fire_schedules
from puppi.project.deployment import Deployment
from puppi.project.schedules import next_fire
from support.servers import wait_for

NEW_YORK = {"timezone": "America/New_York"}


def utc(text):
    return dt.datetime.fromisoformat(f"2026-{text}+00:00")


def fires(schedule, start, hours):
    found, end = [utc(start)], utc(start) + dt.timedelta(hours=hours)
    while (moment := next_fire(schedule, found[-1])) <= end:
        found.append(moment)
    return [f"{moment:%m-%dT%H:%M}" for moment in found[1:]]


@pytest.mark.parametrize(
    ("schedule", "start", "hours", "expected"),
    [
        ({"every": "25m"}, "01-01T00:10", 1, "01-01T00:25 01-01T00:50 01-01T01:00"),
        ({"every": "7h"}, "01-01T13:00", 12, "01-01T14:00 01-01T21:00 01-02T00:00"),
        ({"every": "15d"}, "01-02T00:00", 750, "01-16T00:00 01-31T00:00 02-01T00:00"),
        ({"cron": "0 6 * * fri", "timezone": "Europe/Paris"}, "03-26T00:00", 200, "03-27T05:00 04-03T04:00"),
        ({"cron": "0 0 * jan 7"}, "01-20T00:00", 500, "01-25T00:00"),
        ({"cron": "0 0 * * fri-sun"}, "01-01T00:00", 120, "01-02T00:00 01-03T00:00 01-04T00:00"),
        ({"cron": "0 9-9 * * *"}, "01-01T00:00", 40, "01-01T09:00 01-02T09:00"),
        ({"cron": "5-5 9-9/2,20 * * *"}, "01-01T00:00", 24, "01-01T09:05 01-01T20:05"),
        ({"cron": "0 0 2-2 Mar-mar *"}, "01-01T00:00", 3000, "03-02T00:00"),
        ({"cron": "0 0 * * wed-wed,5"}, "01-01T00:00", 170, "01-02T00:00 01-07T00:00"),
        *(
            ({"cron": f"0 0 * * {sunday}"}, "01-01T00:00", 250, "01-04T00:00 01-11T00:00")
            for sunday in ("0-0", "7-7", "sun-sun", "7-sun", "7/2")
        ),
        ({"cron": "0 0 * * 0-7"}, "01-02T00:00", 72, "01-03T00:00 01-04T00:00 01-05T00:00"),
        ({"cron": "0 0 31 2 mon"}, "02-20T00:00", 300, "02-23T00:00"),
        ({"cron": "30 1 * * *", **NEW_YORK}, "11-01T00:00", 40, "11-01T05:30 11-02T06:30"),
        ({"cron": "30 2 * * *", **NEW_YORK}, "03-08T00:00", 40, "03-08T07:30 03-09T06:30"),
    ],
)
def test_when_a_schedule_fires(schedule, start, hours, expected):
    assert fires(schedule, start, hours) == expected.split()


def test_an_hourly_schedule_follows_the_real_hours():
    hourly = {"cron": "0 * * * *", **NEW_YORK}
    assert (len(fires(hourly, "11-01T04:00", 25)), len(fires(hourly, "03-08T05:00", 23))) == (25, 23)
    assert fires({"cron": "30 1 * * *", **NEW_YORK}, "11-01T06:10", 10) == []


class Clocked:
    """Two engines on one state, which queue runs and never carry them out."""

    def __init__(self, project, state):
        self.project, self.now = project, utc("01-01T00:01")
        self.hosts = [
            Host(
                home=project.root / "home", folder=project.root, plugins=Plugins(), state=state, clock=lambda: self.now
            )
            for _ in range(2)
        ]
        LocalAdministration(self.hosts[0]).create_environment("dev")
        self.workspace = self.hosts[0].workspace("dev")

    def deploy(self):
        built = build(self.project.root, self.hosts[0].plugins)
        with self.workspace.store.writing() as state:
            make_active(self.hosts[0], state, Deployment(built.manifest, built.bundle))

    def fire_schedules(self, time, *, finish=True):
        self.now = utc(time)
        numbers = [number for host in self.hosts for number in fire_schedules(host)]
        with self.workspace.store.writing() as state:
            for number in numbers * finish:
                state.journal.finish_run(number, "succeeded")
            return [sorted(state.journal.run(number)["assets"]) for number in numbers]

    def close(self):
        for host in self.hosts:
            host.close()


@pytest.mark.parametrize("state", ["sqlite", "postgres"])
def test_what_a_tick_queues(project, request, state):
    project.declare("""
        source("s/often", schedule={"every": "15m"}, run=print)
        source("s/hourly", schedule={"every": "1h"}, run=print)
        model("m/follows", deps=["s/often", "s/hourly"], run=print)
        model("m/own", deps=["s/often"], schedule={"cron": "0 12 * * *"}, run=print)
        model("m/after_own", deps=["m/own"], run=print)
    """)
    often, both = ["m/follows", "s/often"], ["m/follows", "s/hourly", "s/often"]
    with contextlib.closing(
        Clocked(project, request.getfixturevalue("db").url if state == "postgres" else None)
    ) as engines:
        engines.deploy()
        assert [engines.fire_schedules(f"01-01T00:{minute}") for minute in (14, 15, 16)] == [[], [often], []]
        assert [engines.fire_schedules(time) for time in ("01-01T05:07", "01-01T05:08")] == [[both], []]

        LocalAdministration(engines.hosts[0]).pause("dev", True)
        assert engines.fire_schedules("01-01T13:00") == []
        LocalAdministration(engines.hosts[0]).pause("dev", False)
        assert [engines.fire_schedules(time) for time in ("01-01T13:01", "01-01T13:02")] == [
            [sorted([*both, "m/own", "m/after_own"])],
            [],
        ]

        engines.now = utc("01-01T14:20")
        project.edit('"15m"', '"10m"')
        engines.deploy()
        assert engines.fire_schedules("01-01T14:21") == [["m/follows", "s/hourly"]]
        assert engines.fire_schedules("01-01T14:30", finish=False) == [often]
        assert [engines.fire_schedules(time) for time in ("01-01T14:40", "01-01T15:00")] == [[], [["s/hourly"]]]


@pytest.fixture
def ticking(project, tmp_path):
    """A source on a schedule that no test waits long for, and whose first attempt hangs after a checkpoint."""
    project.connect("warehouse", "filesystem", {"root": str(tmp_path / "shared")})
    project.declare(f"""
        @source("s/a", mode="append", cursor="n", schedule={{"every": "1m"}})
        def a(ctx):
            if not ctx.checkpoint_state:
                ctx.emit({{"n": 1}})
                ctx.checkpoint("half")
            if not (marker := Path({str(tmp_path)!r}, "pid")).exists():
                marker.with_suffix(".new").write_text(str(os.getpid()))
                marker.with_suffix(".new").rename(marker)
                time.sleep(600)
            ctx.emit({{"n": 2}})
    """)
    return project


@pytest.mark.long
def test_real_ticks_fire_once_and_survive_a_kill(ticking, serve, db, tmp_path):
    engines = [serve("--state", db.url, folder=name) for name in ("first", "second")]
    engines[0].host(ticking)
    wait_for((tmp_path / "pid").exists, 90)
    (killed,) = [engine for engine in engines if "Run 1 in dev started" in engine.command.said()]
    (survivor,) = set(engines) - {killed}
    assert [(run["trigger"], run["started_at"][17:18]) for run in survivor.runs()] == [("schedule", "0")]
    survivor.command.kill()
    killed.command.kill()

    # As if both had been down for an hour.
    db.sql("update puppi_state.schedules set next_at = next_at - 3600; delete from puppi_state.owners")
    restarted = [serve("--state", db.url, folder=name) for name in ("first", "second")]
    wait_for(lambda: [run["status"] for run in restarted[0].runs()] == ["succeeded", "failed"], 30)
    restarted[1].take(ticking)
    assert ticking.tuples("s/a") == [(1,), (2,)]
    assert "Resuming from a checkpoint." in str(ticking.json("logs", "2"))
    assert len(restarted[1].runs()) == 2
