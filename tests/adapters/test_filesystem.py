import pytest

from puppi.testing import Project
from support.servers import HOST, free_ports


@pytest.mark.processes
def test_a_full_disk_under_files(project, connect):
    connect("out", "files")
    project.declare("""
        import resource

        @source("s/a")
        def a(ctx):
            resource.setrlimit(resource.RLIMIT_FSIZE, (fed("limit"), -1))
            return [{"v": os.urandom(50).hex() if fed("random") else "x" * 100} for _ in range(fed())]

        destination("bi/out", from_="s/a", connection="out", write="replace", path="out.csv")
    """)
    project.feed(limit=-1, random=False)
    project.load(1)
    # The same text in every row is small as Parquet and large as CSV, so then it is the delivery that fails.
    for random, key in ((True, "s/a"), (False, "bi/out")):
        project.feed(5000, limit=100_000, random=random)
        assert "Free some space" in project.attempts("--jobs", "1", code=1)[key]["error"]
        assert project.assets()[key]["latest"]["row_count"] == 1
        assert len((project.root / "out/out.csv").read_text().splitlines()) == 2
    project.feed(limit=-1)
    assert project.run()["bi/out"] == "materialized"


def test_a_stray_file_among_the_receipts_is_left_alone(project, connect):
    connect("out", "files")
    project.declare("""
        source("s/a", run=lambda ctx: [{"n": fed()}])
        destination("bi/out", from_="s/a", connection="out", write="replace", path="out.csv")
    """)
    project.load(1)
    (receipts,) = (project.root / "out/.puppi-targets").iterdir()
    (receipts / "desktop.ini").touch()
    project.load(2)
    assert (project.root / "out/out.csv").read_text().split() == ["n", "2"]
    assert {path.name.partition(".")[0] for path in receipts.iterdir()} == {"2", "desktop"}


def test_s3_without_its_extra_gives_the_install_command(tmp_path):
    project = Project(tmp_path)
    project.connect("warehouse", "s3", {"bucket": "lake", "endpoint_url": f"http://{HOST}:{free_ports(1)[0]}"})
    project.write("src/pipeline.py", 'from puppi import source\nsource("s/a", run=lambda ctx: [{"n": 1}])')
    project.variables["PYTHONPATH"] = str(project.write("hidden/s3fs.py", "raise ImportError").parent)
    assert "pip install 'puppi[s3]'" in project.puppi("run").out


def test_the_file_client_stays_in_its_root(project):
    project.declare('source("s/a", run=lambda ctx: ctx.connection("warehouse").open("../bindings.local.json"))')
    assert "leaves the connection's root" in project.fails("run")


def test_an_attempt_sees_no_trace_of_the_one_before(project):
    project.declare("""
        @source("s/a")
        def a(ctx):
            ctx.query("create table mine as select 1 as n; set global TimeZone = 'Asia/Tokyo'")
            return [{"n": 1}]

        TRACES = '''select (select count(*) from duckdb_tables()) as tables, current_setting('TimeZone') as zone,
                           (select count(*) from duckdb_views() where not internal) as views'''
        model("m/b", sql=TRACES + ' from {{ input("s/a") }}')
        model("m/c", sql=TRACES + ' from {{ input("m/b") }}')
    """)
    project.run("--jobs", "1")
    assert project.tuples("m/b") == project.tuples("m/c") == [(0, "UTC", 1)]
