{{ config(materialized='incremental', unique_key='id % 2') }}
{{ changed_orders() }}
