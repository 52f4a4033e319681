"""An erasure cleans snapshots and history models in all their versions, and they lose no other history."""

from support.erasures import ANN, BOB, CY, WHERE, erase, gaps, people, target, versions, without
from support.projects import set_vars

KEYED = 'source("s/e", primary_key="id", run=lambda ctx: fed(), retention={"versions": KEPT})'
ORDERS = """
    source("s/orders", run=lambda ctx: fed("orders"))
    model("m/order", primary_key="id", sql='''
        select o.id, upper(e.email) as buyer from {{ input("s/orders") }} o JOIN {{ input("s/e") }} e on e.id = o.of''')
    snapshot("h/order", from_="m/order")
"""


def states(project, key, column="plan"):
    """List a snapshot's intervals, each as its id, one column, and whether it is open."""
    return sorted((row["id"], row[column], row["valid_to"] is None) for row in project.rows(key))


def test_a_snapshot_loses_the_rows_though_the_asset_has_long_lost_them(stored, holders):
    stored.declare(KEYED.replace("KEPT", "1"), 'snapshot("h/e", from_="s/e")')
    for rows in ([(1, 1, ANN, "a"), (2, 1, BOB, "a")], [(1, 1, ANN, "b"), (2, 1, BOB, "b")], [(2, 1, BOB, "b")]):
        stored.load(people(*rows))
    stored.json("gc")
    before = versions(stored, "h/e")
    report = erase(stored)
    assert (report["matches"]["rows"], report["steps"][0]["action"], holders()) == (0, "cleaned", [])
    assert versions(stored, "h/e").items() >= without(before).items()
    assert states(stored, "h/e") == [(2, "a", False), (2, "b", True)]


def test_a_snapshot_loses_the_erased_keys_and_opens_one_that_stays_again(stored, holders):
    stored.declare(KEYED.replace("KEPT", "5"), 'snapshot("h/e", from_="s/e", track=["plan"])')
    stored.load(people((1, 1, "earlier@erased.example", "a"), (2, 1, ANN, "a")))
    stored.load(people((1, 1, ANN, "a"), (2, 1, BOB, "a")))
    erase(stored)
    assert (holders(), states(stored, "h/e", "email")) == ([], [(2, BOB, True)])


def test_a_snapshot_regains_an_earlier_row_that_a_rollback_brings_back(project):
    project.declare(
        'source("s/e", mode="append", primary_key="id", run=lambda ctx: fed())', 'snapshot("h/e", from_="s/e")'
    )
    project.load(people((1, 1, CY, "a"), (2, 1, BOB, "a")))
    project.load(people((1, 2, ANN, "a")))
    erase(project)
    project.json("rollback", "s/e")
    project.load(people((3, 1, BOB, "b")))
    assert states(project, "h/e", "email") == [(1, CY, True), (2, BOB, True), (3, BOB, True)]


def test_a_late_snapshot_of_a_model_misses_nothing_and_is_cut_back_later(stored, holders):
    stored.declare(
        KEYED.replace("KEPT", "5"),
        """model("m/t", primary_key="id", sql='select id, upper(email) as name, plan from {{ input("s/e") }}')""",
        'snapshot("h/t", from_="m/t")',
        """model("m/after", sql='select name from {{ input("h/t") }}')""",
    )
    stored.load(people((1, 1, ANN, "a"), (2, 1, BOB, "a"), (3, 1, CY, "a"), (4, 1, ANN, "a")))
    stored.load(people((1, 1, ANN, "b"), (2, 1, BOB, "b"), (3, 1, CY, "a")), "s/e", "m/t")
    stored.load(people((1, 1, ANN, "c"), (2, 1, BOB, "c")), "s/e")
    erase(stored)
    assert (holders(), holders(ANN.upper()), stored.stale()) == ([], [], {})
    assert states(stored, "h/t") == [(2, "a", False), (2, "b", False), (2, "c", True), (3, "a", False)]

    assert stored.json("rollback", "s/e")["status"] == "succeeded"
    assert (holders(ANN.upper()), states(stored, "h/t")) == ([], [(2, "a", False), (2, "b", True), (3, "a", True)])


def test_a_column_that_means_something_else_downstream_takes_no_history(project, holders):
    project.declare(KEYED.replace("KEPT", "5"), ORDERS)
    project.feed(people((1, 1, ANN), (2, 1, BOB)), orders=[{"id": 1, "of": 2}, {"id": 2, "of": 1}, {"id": 3, "of": 2}])
    project.run()
    project.feed(orders=[{"id": 2, "of": 1}, {"id": 3, "of": 2}])
    project.run()
    assert ("undecided", "h/order") in gaps(erase(project, where="id = 1"))
    assert holders(ANN.upper()) == []
    assert states(project, "h/order", "buyer") == [(1, BOB.upper(), False), (3, BOB.upper(), True)]


def test_what_cannot_be_traced_is_reported_and_erased_by_naming_the_snapshot(project, holders):
    project.declare(KEYED.replace("KEPT", "5"), ORDERS.replace("JOIN", "left join"))
    project.feed(people((1, 1, ANN), (2, 1, BOB)), orders=[{"id": 1, "of": 2}, {"id": 2, "of": 1}])
    project.run()
    assert ("undecided", "h/order") in gaps(project.json("erase", "s/e", "--where", WHERE, "--dry-run"))
    (note,) = (gap["note"] for gap in erase(project)["not_reached"] if gap["kind"] == "undecided")
    again = erase(project)
    assert (again["status"], gaps(again)) == ("unmatched", {("undecided", "h/order")})
    assert "changed 1 of the rows" in note
    erase(project, "h/order", f"buyer = '{ANN.upper()}'")
    assert (holders(ANN.upper()), states(project, "h/order", "buyer")) == (
        [],
        [(1, BOB.upper(), True), (2, None, True)],
    )


def test_history_models_add_nothing_for_an_erasure(project, holders):
    project.declare("""
        source("s/e", run=lambda ctx: fed(), partitioning={"by": "key", "column": "id"})
        model("m/t", primary_key="id", sql='select * from {{ input("s/e") }}')
        model("h/log", mode="history", sql='select id, email from {{ input("s/e") }}')
        model("h/each", mode="history", cursor="m/t", sql='select id, email from {{ delta("m/t") }}')
        snapshot("h/t", from_="m/t")
    """)
    project.load(people((2, 1, BOB, "a")))
    project.load(people((1, 1, ANN, "a"), (2, 1, BOB, "b")))
    project.load(people((1, 1, ANN, "b"), (2, 1, BOB, "b")))
    assert ("undecided", "h/log") in gaps(erase(project))
    assert set(project.load(people((2, 1, BOB, "b"))).values()) == {"unchanged", "skipped"}
    assert (holders(), project.tuples("h/log"), project.tuples("h/each")) == ([], [(2, BOB)] * 3, [(2, BOB)] * 3)
    assert states(project, "h/t") == [(2, "a", False), (2, "b", True)]


def test_keys_that_a_rebuild_loses_for_its_own_reasons_keep_their_history(project, holders):
    project.connect("out", "filesystem", {"root": "out"})
    project.declare("""
        source("s/e", mode="append", cursor="t", primary_key="id", run=lambda ctx: fed())
        model("m/v", mode="view", sql='select * from {{ input("s/e") }}')
        model("m/pro", mode="incremental", cursor="s/e", primary_key="n", sql='''
            select d.id + 10 as n, upper(v.email) as name from {{ delta("s/e") }} d join {{ input("m/v") }} v using (id)
            where d.plan = 'pro' ''')
        snapshot("h/pro", from_="m/pro")
        destination("bi/pro", from_="m/pro", connection="out", write="merge")
    """)
    project.load(people((1, 1, ANN, "pro"), (2, 1, BOB, "pro")), "+m/pro")
    # An upsert removes nothing, so the row stays until the erasure's rebuild. The snapshot has yet to run at all.
    project.load(people((2, 2, BOB, "free")), "+bi/pro")
    assert ("undecided", "h/pro") in gaps(erase(project))
    assert [(row["n"], row["valid_to"] is None) for row in project.rows("h/pro")] == [(12, False)]
    assert (holders(ANN.upper()), target(project, "pro")) == ([], [(12, BOB.upper())])


def test_a_rebuild_after_an_erasure_reads_the_environment_s_variables(project, holders):
    set_vars(project, plan="free")
    project.declare("""
        source("s/e", primary_key="id", run=lambda ctx: fed())
        model("m/pro", primary_key="id", sql='select id, email from {{ input("s/e") }} where plan = {{ var("plan") }}')
        snapshot("h/pro", from_="m/pro")
    """)
    project.json("env", "var", "plan", "pro")
    project.load(people((1, 1, ANN, "pro"), (2, 1, BOB, "pro"), (3, 1, CY, "free")))
    assert ("undecided", "h/pro") not in gaps(erase(project))
    assert (holders(), states(project, "h/pro", "email")) == ([], [(2, BOB, True)])
