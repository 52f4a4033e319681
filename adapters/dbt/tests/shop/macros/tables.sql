{# Reads a model by its name, so dbt does not know of the dependency. #}
{% macro count_of(name) %}
  {% set relation = adapter.get_relation(target.database, target.schema, name) if execute %}
  {{ return(run_query("select count(*) from " ~ relation).columns[0][0] if relation else -1) }}
{% endmacro %}

{% macro tables_like(pattern) %}
  {% set query %}
    select table_schema, table_name from information_schema.tables
    where table_schema = '{{ target.schema }}' and table_name like '{{ pattern }}' order by 2
  {% endset %}
  {{ return(run_query(query).rows if execute else []) }}
{% endmacro %}

{% macro get_incremental_only_new_sql(arguments) %}
  insert into {{ arguments.target_relation }}
  select * from {{ arguments.temp_relation }} where id not in (select id from {{ arguments.target_relation }})
{% endmacro %}

{% macro changed_orders() %}
  select id, customer_id, state, cents, day, updated_at {{ var("more", "") }} from {{ ref("stg_orders") }}
  {% if is_incremental() %} where updated_at > (select max({{ this }}.updated_at) from {{ this }}) {% endif %}
{% endmacro %}

{% test at_least(model, column_name, bound) %}
  select * from {{ model }} where {{ column_name }} < {{ bound }}
{% endtest %}
