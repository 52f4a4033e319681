{{ config(materialized='incremental', unique_key='id') }}
select id, cents from {{ ref('stg_orders') }} where id > 4
