{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key=['day', 'customer_id']) }}
{{ changed_orders() }}
