PLUGIN = """
from puppi import CheckResult, hookimpl
from puppi.plugin import CheckKind, CheckWarning, Producer

class Numbers(Producer):
    name = "numbers"

    def produce(self, ctx, production):
        ctx.state["by"] = production.key
        ctx.emit([{production.key: n} for n in range(production.options["count"])])

class Tells(CheckKind):
    name = "tells"

    def dependencies(self, options):
        return ["a", "b"]

    def run(self, subject, options):
        names = subject.input("a"), subject.input("b"), subject.output, subject.added
        seen = [len(subject.query(f"from {name}").rows) for name in names]
        own = [subject.row_count, subject.columns[0].name, subject.schema[0].name]
        return CheckWarning(False, str([*seen, *own, *(subject.state_of(key)["by"] for key in "ab")]))

@hookimpl
def puppi_producers(): return [Numbers()]

@hookimpl
def puppi_checks(): return [Tells()]
"""


def test_a_plugins_check_moves_between_generated_assets(project, installed):
    installed.add("plugins", "extra", PLUGIN)
    project.processes = True
    project.variables |= installed.project().variables
    project.declare("""
        from puppi.plugin import generate

        def declare(build):
            model("a", producer="numbers", options={"count": 1}, schema=cols(a="integer"), checks=[check("tells")])
            model("b", producer="numbers", options={"count": 2}, deps=["a"])

        generate(declare)
    """)
    (check,) = project.attempts()["b"]["checks"]
    assert (check["name"], check["detail"]) == ("a:tells", str([1, 2, 1, 1, 1, "a", "a", "a", "b"]))
