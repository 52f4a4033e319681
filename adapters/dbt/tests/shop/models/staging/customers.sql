{{ config(materialized='ephemeral') }}
select id, name, plan, updated_at from {{ source('app', 'customers') }}
