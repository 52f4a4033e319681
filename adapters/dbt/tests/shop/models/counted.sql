-- depends_on: {{ ref('spenders') }}
select {{ count_of('stg_orders') }} as orders, {{ count_of('absent') }} as absent
