{{ config(post_hook=["update {{ this }} set cents = -cents where {{ this }}.state = 'open'", "analyze {{ this }}"]) }}
select id, state, cents from {{ ref("stg_orders") }}
