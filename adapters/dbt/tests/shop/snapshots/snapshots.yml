snapshots:
  - name: states
    relation: ref('stg_orders')
    config: {unique_key: [id, day], strategy: check, check_cols: [state], hard_deletes: invalidate}
  - name: people
    relation: source('app', 'customers')
    config:
      unique_key: id
      strategy: check
      check_cols: all
      hard_deletes: new_record
      dbt_valid_to_current: "cast('9999-01-01' as timestamp)"
      snapshot_meta_column_names: {dbt_scd_id: version_id}
