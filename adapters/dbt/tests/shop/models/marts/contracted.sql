select cents, id from {{ ref('stg_orders') }}
