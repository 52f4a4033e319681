select 1 as fault where (select sum(cents) from {{ ref("paid") }}) > 100 * (select sum(total) from {{ ref("revenue") }}) + 1000
