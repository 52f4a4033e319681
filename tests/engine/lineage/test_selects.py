"""Tracing one query. Each case also runs on its engine, which must give the same columns in the same order."""

# ruff: noqa: E501 - a case is one line

import re

import duckdb
import pytest

from puppi.engine.lineage.relations import relation_of
from puppi.engine.lineage.selects import trace_query
from puppi.engine.lineage.syntax import syntax_of
from puppi.sql.tokens import without_values

TABLES = {
    "a": {"id": "int", "x": "int", "y": "int"},
    "b": {"z": "int", "id": "int"},
    "c": {"Name": "text", "at": "timestamp", "j": "json", "l": "int[]", "unit": "text"},
}
STRUCTS = {"s": {"p": "struct(x int, q int)", "ps": "struct(q int)[]"}}

# A query, and then each column as `name=origins`. The name `_` is the engine's choice, `*` is any number, `?` a doubt.
BOTH = """
select id, x + y as s, 1 as one from @a -> id=a.id s=a.x,a.y one=
with p as (select x as m, y from @a), q(n, o) as (select * from p) select n, q.o from q -> n=a.x o=a.y
with a as (select z as x from @b) select x from (with a as (select x + 1 as x from a) select * from a) t -> x=b.z
select * from (select * from (select y, id from @a) t) u(k) -> k=a.y id=a.id
select t.*, z from @a t join @b u on t.id = u.id where u.id > 0 order by x -> id=a.id x=a.x y=a.y z=b.z
select p.x, q.y as qy from @a p join @a q on p.id = q.x -> x=a.x qy=a.y
select "@a".x from @a -> x=a.x
select id from @a join @b using (id) -> id=a.id,b.id
select id from @a left join @b using (id) -> id=a.id
select id, p.id as own from @a p right join @b using (id) -> id=b.id own=a.id
select id from @a natural full join @b -> id=a.id,b.id
select q.x from @a p, @b left join @a q using (id) -> x=a.x
select p.x, z from (@a p join @b q using (id)) -> x=a.x z=b.z
select j.id, j.z from (@a join @b using (id)) j -> id=a.id,b.id z=b.z
select x, z from ((select * from @a) p join @b using (id)) -> x=a.x z=b.z
select x, y from @a union all select * from @b union select 1, 2 -> x=a.x,b.z y=a.y,b.id
(select x from @a) except (select z from @b) -> x=a.x
select x from @a intersect select z from @b -> x=a.x,b.z
select x from @a except select y from @a intersect select z from @b -> x=a.x
select count(*) as n, count(t.x) as m, sum(x) filter (where y > 0) as s from @a t group by id -> n= m=a.x s=a.x,a.y
select case when id > 0 then x else 0 end as v from @a -> v=a.id,a.x
select sum(x) over (partition by id) as s, rank() over w as r from @a window w as (order by y) -> s=a.id,a.x r=a.y
select (select max(z + x) from @b u where u.id = t.id) as m from @a t -> m=a.x,b.z
select (select max(id) from @b) as m, x in (select z from @b) as i from @a -> m=b.id i=a.x,b.z
select exists (select * from @b where z = x) as e from @a -> e=
select w from @a t, lateral (select t.x + z as w from @b) u -> w=a.x,b.z
select e from @c, unnest(l) as u(e) -> e=c.l
select e, n from @c cross join lateral unnest(l) with ordinality as u(e, n) -> e=c.l n=c.l
select unnest(l) as e from @c -> e=c.l
select n, x from @a, generate_series(1, 3) g(n) -> n= x=a.x
select k, w from @a, lateral (values (1, x), (2, y)) v(k, w) -> k= w=a.x,a.y
with recursive r(p, q, s) as (select id, x, y from @a union all select q, s, s from r where p < 0) select * from r -> p=a.id,a.x,a.y q=a.x,a.y s=a.y
select to_json(t) as whole from @b t -> whole=b.id,b.z
select "Name", t."Name" as "Other" from @c t -> Name=c.Name Other=c.Name
select "at" + interval '1 day' as n, date '2020-01-01' as d, "at" at time zone 'UTC' as z from @c -> n=c.at d= z=c.at
select date_trunc('day', "at") as d, date_trunc(unit, "at") as u, extract(year from "at") as y from @c -> d=c.at u=c.at,c.unit y=c.at
select j -> 'a' ->> 'b' as p, coalesce(j -> 'a', null) as q, upper(j ->> 'a') as r from @c -> p=c.j q=c.j r=c.j
select string_agg("Name", ',' order by "at") as s, trim(both 'x' from max(unit)) as t from @c -> s=c.Name,c.at t=c.unit
select percentile_cont(0.5) within group (order by x) as m from @a -> m=a.x
with log(n) as (select x from @a) select log.n from log; -> n=a.x
select * from (select "x"."a" from (select cast("id" as integer) as "a", "y" from @a) as "x") t -> a=a.id
"""
DUCKDB = """
select * from @b join @a using (id) -> z=b.z id=a.id,b.id x=a.x y=a.y
select * exclude (id) replace (x + y as x) rename (y as w) from @a -> x=a.x,a.y w=a.y
select * rename (x as y, y as x) from @a -> id=a.id y=a.x x=a.y
select * exclude (p.id) from @a p, @b q -> x=a.x y=a.y z=b.z id=b.id
select q.* exclude id, columns(* exclude (z)) from @b q -> z=b.z id=b.id
select * from (select * from @a, @b) -> id=a.id x=a.x y=a.y z=b.z _=b.id
select * from @a semi join @b using (id) -> id=a.id x=a.x y=a.y
select id from @a asof join @b using (id) -> id=a.id
select x, id from @a union all by name select * from @b -> x=a.x id=a.id,b.id z=b.z
from @a -> id=a.id x=a.x y=a.y
from @a select x -> x=a.x
from @b p join @a using (id) -> z=b.z id=a.id,b.id x=a.x y=a.y
select NAME, "UNIT" as U from @c -> Name=c.Name U=c.unit
select x + 1 as n, n + y as m, id + 1 as x, x as old from @a -> n=a.x m=a.x,a.y x=a.id old=a.x
select count(*), x + 1, w: y from @a group by all -> _= _=a.x w=a.y
select p.x, t.p.q, (p).q as r, p['q'] as i from @s t -> x=s.p q=s.p r=s.p i=s.p
select {'k': x, 'm': y} as p, struct_pack(id := x) as q from @a -> p=a.x,a.y q=a.x
select p.* from @s -> *=s.p
select unnest(ps, recursive := true) from @s -> *=s.ps
select list_transform(l, lambda j: j + length(unit)) as m, [j for j in l if j > 0] as n from @c -> m=c.l,c.unit n=c.l
select unit.upper() as u, t.unit.concat("Name") as v from @c t -> u=c.unit v=c.Name,c.unit
select (x + t.y).abs() as u, [x][1].abs().add(y) as v, (select max(q.z) from @b q).abs() as w from @a t -> u=a.x,a.y v=a.x,a.y w=b.z
select map {x: y} as m, main.abs(id) as i from @a -> m=a.x,a.y i=a.id
select w from @a t, (select t.x + y as w) -> w=a.x,a.y
select * from range(3), generate_series(1, 2) -> range= generate_series=
select e.key, value from @c, json_each(j) e -> key=c.j value=c.j
select strftime("at", '%Y') as y, json_extract_string(j, '$.a') as p, date_diff('day', "at", now()) as d from @c -> y=c.at p=c.j d=c.at
select * from @a unpivot (v for k in (x, y)) -> id=a.id k= v=a.x,a.y
unpivot @a on x, y into name k value v -> id=a.id k= v=a.x,a.y
select * from @c pivot (count(*) for unit in ('a', 'b')) -> *=?
select id from (pivot @a on x in (1, 2) using sum(y)) -> id=?
select columns('x|y') from @a -> *=?
select id, min(columns(*)) from @a group by id -> id=a.id *=?
select * like 'x%' from @a -> *=?
select * ilike 'x%' from @a -> *=?
select #2 as v from @a -> v=?
select x, table_name from @a, information_schema.tables -> x=a.x table_name=?
select x, table_name from @a, duckdb_tables() -> x=a.x table_name=?
"""
POSTGRES = """
select * from @b join @a using (id) -> id=a.id,b.id z=b.z x=a.x y=a.y
select X as Big, y as "Big" from @A -> big=a.x Big=a.y
select name, "Name" from @c, (select x as NAME from @a) t -> name=a.x Name=c.Name
select count(*), x::text, x + 1 from @a group by x -> count= x=a.x _=a.x
select k, e from @c, json_to_recordset(j) as r(k int), json_array_elements(j) e -> k=c.j e=c.j
select p, q from @c, @a, unnest(l, array[x]) u(p, q) -> p=c.l q=a.x
select g, u from @c, generate_series(1, 2) g, unnest(l) u -> g= u=c.l
select distinct on (id) array(select z from @b) as zs, pg_catalog.abs(x) as v from @a -> zs=b.z v=a.x
select j #>> '{a}' as p, to_char("at", 'YYYY') as y, unit ~ 'a' as m from @c -> p=c.j y=c.at m=c.unit
"""
# Neither `a` nor `b` has run, and they have no schema.
UNBUILT = """
select x, y + 1 as w from @a -> x=a.x w=a.y
select k from (select * exclude (y) rename (x as k) from @a) -> k=a.x
select y from (select * exclude (y) from @a) -> y=?
select p.x, q.z, y from @a p join @b q using (id) -> x=a.x z=b.z y=?
select id from @a left join @b using (id) -> id=a.id
select x, z from (select id, x from @a) p join (select id, z from @b) q using (id) -> x=a.x z=b.z
select x, "Name" from @a, @c -> x=a.x Name=c.Name
select x from (select * from @a union all select * from @b) -> x=a.x,?
select x from @a union all by name select * from @b -> x=a.x,? *=
select k from (select * from @a) t(k) -> k=?
select (select max(z) from @b) as m, (select max(q.z) from @b q) as n from @a -> m=? n=b.z
select x + 1 as n, n + 1 as m, abs(y) as y, y + 1 as w from @a -> n=a.x m=? y=a.y w=a.y
select to_json(t.*) as j from @a t -> j=?
select list_transform(l, v -> v + x) as m from @a -> m=a.l,a.x
select owner from @a, @c owner -> owner=?
select nothing from @c -> nothing=?
select * from 'rows.csv' -> *=?
select ) from -> *=?
describe @a -> *=?
select 1 as a; select 2 as b -> *=?
"""


def cases(text):
    return [line.rsplit(" -> ", 1) for line in text.strip().splitlines()]


def named(sql):
    return re.sub(r'(?<!")@(\w)', lambda match: f'"@{match[1].lower()}"', sql)


def traced(sql, kind, unbuilt=""):
    inputs = tuple(
        (key, relation_of(key, () if key in unbuilt else columns, complete=key not in unbuilt))
        for key, columns in (TABLES | STRUCTS).items()
    )
    return trace_query(without_values(named(sql)), syntax_of(kind), inputs)


def spelled(relation):
    def origins(trace):
        return ",".join([*map(".".join, sorted(trace.origins)), *"?" * bool(trace.doubt)])

    outputs = [f"{each.name or '_'}={origins(each.trace)}" for each in relation.outputs]
    return " ".join([*outputs, *(f"*={origins(rest.trace)}" for rest in relation.rests)])


def definitions(tables):
    listed = {key: ", ".join(f'"{name}" {kind}' for name, kind in columns.items()) for key, columns in tables.items()}
    return ";".join(f'create table "@{key}" ({columns})' for key, columns in listed.items())


def expect(sql, wanted, kind, engine):
    found, names = traced(sql, kind), [column[0] for column in engine.execute(named(sql)).description]
    assert spelled(found) == wanted
    if not found.rests:
        assert [each.name or name for each, name in zip(found.outputs, names, strict=True)] == names


@pytest.fixture(scope="module")
def duck():
    with duckdb.connect() as engine:
        yield engine.execute(definitions(TABLES | STRUCTS))


@pytest.fixture(scope="module")
def server(postgres):
    with postgres.sibling().connect() as engine:
        engine.execute(definitions(TABLES))
        yield engine


@pytest.mark.parametrize(("sql", "wanted"), cases(BOTH) + cases(DUCKDB))
def test_in_duckdb(duck, sql, wanted):
    expect(sql, wanted, "filesystem", duck)


@pytest.mark.parametrize(("sql", "wanted"), cases(BOTH) + cases(POSTGRES))
def test_in_postgres(server, sql, wanted):
    expect(sql, wanted, "postgres", server)


@pytest.mark.parametrize(("sql", "wanted"), cases(UNBUILT))
def test_with_inputs_whose_columns_are_not_known(sql, wanted):
    assert spelled(traced(sql, "s3", unbuilt="ab")) == wanted


def test_long_queries():
    assert spelled(traced(" union all ".join(["select x from @a"] * 1100), None)) == "x=a.x"
    assert spelled(traced(f"select {' + '.join(['x'] * 1100)} as s from @a", None)) == "s=a.x"
    assert spelled(traced(f"select {'(' * 1100}x{')' * 1100} as s from @a", None)) in ("s=a.x", "*=?")
