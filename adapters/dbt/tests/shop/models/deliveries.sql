select code, launched + "Lead Days" as due, sum("Lead Days") over () / sum(stock) over () as days_each,
    cast(weight / 3 as text) as third, cast(price * 2 as text) as twice
from {{ ref("products") }}
