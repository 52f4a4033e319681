"""The table of what a change to each field does, as a pure rule."""

import attrs
import pytest

from puppi.data.columns import Column
from puppi.engine.planning.requests import Request
from puppi.engine.planning.situations import declaration_refusal
from puppi.project.changes import CHANGES, Built, refusal
from puppi.project.enums import Mode, Role, Types, WriteMode
from puppi.project.manifest import AssetSpec, Partitioning
from support.records import BY_KEY, DAILY, destination, model, planner, source, version

LOG, DAYS = source(mode=Mode.APPEND, cursor="n"), source(partitioning=DAILY)
DAY_MODEL, HOURLY = model("s/a", (), partitioning=DAILY), Partitioning("time", "hour")


def test_the_table_has_every_field():
    assert CHANGES.keys() == attrs.fields_dict(AssetSpec).keys()


@pytest.mark.parametrize(
    ("was", "now", "cause"),
    [
        (LOG, source(), "`mode` changed from 'append' to 'full_refresh'"),
        (LOG, DAYS, "`mode` changed from 'append' to 'full_refresh'"),
        (LOG, model("s/a", ()), "`mode` changed from 'append' to 'table'"),
        (LOG, attrs.evolve(destination(WriteMode.REPLACE, "s/a"), deps=()), "`mode` changed from 'append' to None"),
        (source(), LOG, "`mode` changed from 'full_refresh' to 'append'"),
        (model("s/a", ()), LOG, "`mode` changed from 'table' to 'append'"),
        (LOG, attrs.evolve(LOG, role=Role.RAW), "`role` changed from 'source' to 'raw'"),
        (LOG, attrs.evolve(LOG, cursor="t"), "`cursor` changed from 'n' to 't'"),
        (LOG, attrs.evolve(LOG, primary_key=("n",)), "`primary_key` changed from () to ('n',)"),
        (LOG, attrs.evolve(LOG, storage="other"), "`storage` changed from 'main' to 'other'"),
        (DAYS, source(), "`partitioning` changed from 'by day' to None"),
        (DAYS, source(partitioning=HOURLY), "`partitioning` changed from 'by day' to 'by hour'"),
        (DAYS, source(partitioning=BY_KEY), "`partitioning` changed from 'by day' to \"by column 'k'\""),
        (DAYS, attrs.evolve(DAYS, storage="other"), "`storage` changed from 'main' to 'other'"),
        (DAY_MODEL, attrs.evolve(DAY_MODEL, partitioning=HOURLY), "`partitioning` changed from 'by day' to 'by hour'"),
        (DAY_MODEL, model("s/a", ()), None),
        (DAY_MODEL, attrs.evolve(DAY_MODEL, storage="other"), None),
        (LOG, attrs.evolve(LOG, partitioning=DAILY), None),
        (DAYS, attrs.evolve(DAYS, primary_key=("n",)), None),
        (source(), DAYS, None),
        (source(), source(storage="other"), None),
        (source(partitioning=BY_KEY), source(), None),
    ],
)
def test_an_asset_never_loses_its_history_unasked(was, now, cause):
    found = planner([now], version(was, 1, label="2026-01-01" if was.partitioned else None))
    said = declaration_refusal(found, Request(force=True))
    assert f"since its {cause}." in said and "`puppi run s/a --full-refresh`" in said if cause else said is None
    assert declaration_refusal(found, Request(full_refresh=True)) is None


def test_a_switch_of_types_is_refused_only_where_a_column_would_change():
    def said(was, now, kind):
        built = Built(
            role=Role.SOURCE, mode=Mode.APPEND, cursor="n", storages=["main"], types=[was], columns=[Column("c", kind)]
        )
        return refusal(attrs.evolve(LOG, types=now), built)

    assert 'Give it types="portable"' in said(None, Types.NATIVE, "json")
    assert 'Give it types="native"' in said(Types.NATIVE, None, "interval")
    assert [said(None, Types.NATIVE, "numeric"), said(None, Types.PORTABLE, "json")] == [None, None]
