from puppi import define_config

config = define_config(
    default_storage="warehouse",
    connections={
        "warehouse": {"type": "filesystem"},
        "drop": {"type": "filesystem"},
        "db": {"type": "postgres"},
        "rates": {"type": "http"},
    },
)
