models:
  - name: revenue
    description: What each customer has spent.
    columns:
      - name: name
        description: As they gave it.
        data_tests: [unique, not_null]
  - name: paid
    columns:
      - name: cents
        data_tests:
          - at_least: {arguments: {bound: "{{ var('least') }}"}}
      - name: id
        data_tests:
          - relationships: {arguments: {to: "ref('stg_orders')", field: id}}
  - name: contracted
    config:
      contract: {enforced: true}
    columns:
      - {name: id, data_type: integer, constraints: [{type: primary_key}]}
      - {name: cents, data_type: integer}
  - name: stg_orders
    columns:
      - name: customer_id
        data_tests:
          - relationships: {arguments: {to: "ref('spenders')", field: id}}
unit_tests:
  - name: only_paid_orders
    model: paid
    given:
      - input: ref('stg_orders')
        rows: [{id: 1, state: paid, cents: 5}, {id: 2, state: open}]
    expect:
      rows: [{id: 1, cents: 5}]
  - name: only_later_orders
    model: by_merge
    overrides:
      macros: {is_incremental: true}
    given:
      - input: ref('stg_orders')
        rows: [{id: 1, updated_at: "2024-01-01"}, {id: 2, updated_at: "2024-01-03"}]
      - input: this
        rows: [{id: 1, updated_at: "2024-01-02"}]
    expect:
      rows: [{id: 2}]
