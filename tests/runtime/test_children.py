"""The processes that a producer starts can call the pipeline's functions."""

import pytest

POOLS = """
    import concurrent.futures, multiprocessing
    import helpers
    helpers.SETTINGS["factor"] = 2

    def double(n):
        return 2 * n

    def with_pool(method):
        def run(ctx):
            # The children run the bundle, and not the folder as it is by now.
            Path("src/helpers.py").write_text("raise SystemExit")
            with multiprocessing.get_context(method).Pool(1) as pool:
                return [{"n": pool.apply(double, [1]) + pool.apply(helpers.scale, [10])}]
        return run

    def with_futures(ctx):
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return [{"n": pool.submit(double, 1).result() + pool.submit(helpers.scale, 10).result()}]

    source("s/spawn", timeout="2m", run=with_pool("spawn"))
    source("s/forkserver", timeout="2m", run=with_pool("forkserver"))
    source("s/futures", timeout="2m", run=with_futures)
"""
HELPERS = "SETTINGS = {}\n\ndef scale(n):\n    return SETTINGS['factor'] * n\n"


def test_each_kind_of_pool(project):
    project.write("src/helpers.py", HELPERS)
    project.declare(POOLS)
    assert {key: project.rows(key) for key in project.run()} == {
        key: [{"n": 22}] for key in ("s/spawn", "s/forkserver", "s/futures")
    }


@pytest.mark.long
def test_on_a_server_whose_pool_outlasts_a_deployment(project, serve):
    server = serve()
    for factor in (2, 3):
        project.declare(f"""
            import joblib

            def scale(n):
                return {factor} * n

            @source("s/a", timeout="2m")
            def a(ctx):
                return [{{"n": sum(joblib.Parallel(2)(map(joblib.delayed(scale), [1, 2])))}}]
        """)
        server.host(project)
        project.run()
        assert project.rows("s/a") == [{"n": 3 * factor}]


@pytest.mark.long
def test_a_child_that_cannot_load_the_pipeline_fails_the_attempt(project):
    project.declare("""
        import multiprocessing
        assert "IN_CHILD" not in os.environ, "Not here."

        def double(n):
            return 2 * n

        @source("s/a", timeout="2m")
        def a(ctx):
            os.environ["IN_CHILD"] = "1"
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.map(double, [1])
    """)
    project.processes = True
    assert "cannot load the pipeline" in project.attempts(code=1)["s/a"]["error"]
