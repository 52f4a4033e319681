{{ config(alias="Revenue") }}
{% set states = run_query("select distinct state from " ~ ref("stg_orders") ~ " order by 1") if execute %}
with customers as (select * from {{ ref("customers") }}), stg_orders as (select 1 as decoy)
select name, {{ money.in_units("sum(cents)") }} as total, sum(cents) / sum(o.id) as ratio,
    {% for row in states or [] %} count(case when state = '{{ row.state }}' then 1 end) as {{ row.state }}, {% endfor %}
    '{{ var("region") }}' as region, '{{ target.name }}/{{ target.type }}' as built_for
from customers, {{ ref("stg_orders") }} o
where o.customer_id = customers.id
group by name
