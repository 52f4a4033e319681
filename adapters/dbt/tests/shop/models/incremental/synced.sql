{{ config(materialized="incremental", unique_key="id", on_schema_change="sync_all_columns") }}
select id, updated_at, cast(state as varchar({{ 12 if var("more", "") else 8 }})) as state,
    {% if var("more", "") %} cents / 2.0 as cents, customer_id {% else %} cents, day {% endif %}
from {{ ref("stg_orders") }}
{% if is_incremental() %} where updated_at > (select max(updated_at) from {{ this }}) {% endif %}
