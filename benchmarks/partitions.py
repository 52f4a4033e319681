"""Times commands on ten years of hours, against the same on one day's: `python benchmarks/partitions.py [HOURS]`."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from puppi.testing import Project

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import servers, years

COMMANDS = {
    "Nothing changed": ["run"],
    "One new hour": ["run", "s/hour", "m/hour", "--force", "--partition", "{hour}"],
    "The same, and a model that reads all hours": ["run", "s/hour+", "--force", "--partition", "{hour}"],
    "A query over all hours": ["query", "select count(*) from m.hour"],
    "assets": ["assets"],
    "gc": ["gc"],
}


def seconds(project, arguments):
    began = time.perf_counter()
    project.json(*arguments)
    return time.perf_counter() - began


def main(hours):
    with tempfile.TemporaryDirectory() as folder, servers.postgres("ssl=off") as admin:
        for kind in ("files", "postgres"):
            projects = [Project(Path(folder, f"{kind}{count}")) for count in (24, hours)]
            for project, count in zip(projects, (24, hours), strict=True):
                if kind == "postgres":
                    db = admin.sibling()
                    project.connect("warehouse", "postgres", db.config, db.secrets)
                project.write("src/pipeline.py", years.PIPELINE)
                project.json("run")
                hour = years.add_hours(project, count)[-1]
                judging_all = seconds(project, ["run"])
            print(f"{kind}, the run after a backfill, which judges every hour once: {judging_all:.1f} s", flush=True)
            assert projects[1].json("show", "m/total")[0]["n"] > hours
            for title, arguments in COMMANDS.items():
                pairs = [
                    [seconds(each, [word.format(hour=hour) for word in arguments]) for each in projects]
                    for _ in range(3)
                ]
                small, large = map(statistics.median, zip(*pairs, strict=True))
                print(f"{kind}, {title}: {large:.1f} s, {large / small:.1f}x a day's {small:.1f} s", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 87_672)
