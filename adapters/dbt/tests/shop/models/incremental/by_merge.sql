{{ config(materialized='incremental', incremental_strategy='merge', unique_key='id', merge_exclude_columns=['cents']) }}
{{ changed_orders() }}
