create table orders (id integer primary key, region text, currency text, amount numeric(10, 2), updated_at timestamptz);
insert into orders values
    (1, 'north', 'EUR', 120.00, '2026-01-10 09:00Z'),
    (2, 'north', 'USD', 50.00, '2026-01-11 09:00Z'),
    (3, 'south', 'USD', 75.00, '2026-01-12 09:00Z');
