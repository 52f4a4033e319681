-- depends_on: {{ ref('by_day') }}, {{ ref('by_key') }}
{% for schema, name in tables_like("by_%y") %} select '{{ name }}' as name, count(*) as n from {{ schema }}.{{ name }} union all {% endfor %}
select 'none', 0
