from decimal import Decimal

from pipeline import revenue

from puppi.testing import run_asset

RATES = [{"currency": "USD", "per_euro": 3.0}]


def test_each_order_is_rounded_to_the_cent():
    orders = [{"region": "north", "currency": "USD", "net": Decimal("1.00")}] * 2
    result = run_asset(revenue, inputs={"core/order": orders, "shop/rates": RATES})
    assert result.rows == [{"region": "north", "euros": Decimal("0.66")}]


def test_an_empty_report_is_held_back():
    orders = [{"region": "north", "currency": "GBP", "net": Decimal("1.00")}]
    assert not run_asset(revenue, inputs={"core/order": orders, "shop/rates": RATES}).passed
