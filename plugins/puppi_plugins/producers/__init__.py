"""The built-in producers."""

from __future__ import annotations

from puppi import hookimpl
from puppi.plugin import Producer
from puppi_plugins.producers.delivery import DeliveryProducer
from puppi_plugins.producers.python import PythonProducer
from puppi_plugins.producers.sql import SqlProducer


@hookimpl
def puppi_producers() -> list[Producer]:
    return [PythonProducer(), SqlProducer(), DeliveryProducer()]
