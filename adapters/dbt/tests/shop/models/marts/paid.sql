select id, cents, {{ dbt.dateadd("day", 1, "day") }} as due
from {{ ref("stg_orders") }}
where state in ('{{ var("paid_states") | join("', '") }}')
