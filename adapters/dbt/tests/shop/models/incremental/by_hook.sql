{{ config(materialized="incremental", pre_hook="{% if is_incremental() %} delete from {{ this }} where state = 'open' {% endif %}") }}
select id, state from {{ ref("stg_orders") }} {% if is_incremental() %} where id not in (select id from {{ this }}) {% endif %}
