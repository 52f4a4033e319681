{{ config(materialized='incremental', incremental_strategy='only_new') }}
select id, state from {{ ref('stg_orders') }}
