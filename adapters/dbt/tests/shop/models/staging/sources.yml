sources:
  - name: app
    loaded_at_field: updated_at
    tables:
      - name: orders
        freshness:
          error_after: {count: 36500, period: day}
        columns:
          - name: id
            data_tests: [unique]
      - name: customers
        identifier: Customer
