name: shop
profile: shop
packages-install-path: vendor
vars:
  least: 0
  paid_states: [paid, shipped]
  region: "{{ env_var('SHOP_REGION', 'north') }}"
models:
  shop:
    +materialized: table
    staging:
      +materialized: view
      +tags: [staging]
    marts:
      +schema: marts
seeds:
  shop:
    +quote_columns: true
    products:
      +column_types: {code: varchar(8), price: "numeric(8, 2)", weight: real}
    zones:
      +delimiter: ";"
