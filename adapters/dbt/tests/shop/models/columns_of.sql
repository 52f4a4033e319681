{% for column in adapter.get_columns_in_relation(ref("products")) %}
  select '{{ column.name }}' as name, '{{ column.data_type }}' as type union all
{% endfor %}
select '{{ ref("products") }}', '{{ this.schema }}'
