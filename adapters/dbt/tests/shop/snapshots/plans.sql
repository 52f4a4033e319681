{% snapshot plans %}
  {{ config(target_schema="history", unique_key="id", strategy="timestamp", updated_at="updated_at") }}
  select * {{ ", 1 as more" if var("more", "") }} from {{ ref("customers") }}
{% endsnapshot %}
