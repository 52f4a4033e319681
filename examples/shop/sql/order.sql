select o.id, o.region, o.currency, o.amount - coalesce(r.amount, 0) as net
from {{ input("shop/orders") }} o
left join (select order_id, sum(amount) as amount from {{ input("shop/refunds") }} group by 1) r on r.order_id = o.id
