select cast(id as integer) as id, customer_id, state, cast(cents as integer) as cents, cast(updated_at as date) as day,
    updated_at
from {{ source("app", "orders") }}
where orders.cents >= {{ var("least") }} -- A table's own name qualifies its columns.
