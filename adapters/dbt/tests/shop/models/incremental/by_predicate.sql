{{ config(materialized='incremental', unique_key='id', incremental_predicates=["state <> 'paid'"]) }}
{{ changed_orders() }}
