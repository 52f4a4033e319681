"""The pipeline that `puppi init --adapter dlt` writes."""

PIPELINE = '''\
"""A dlt resource as a source, and a model over it. Replace `tickets` with your own resource."""

import dlt
import puppi_adapter_dlt
from puppi import check, model

# Stands in for an API. Add a ticket, or change one and its time, and run again.
TICKETS = [
    {"id": 1, "status": "open", "updated_at": "2026-01-01T09:00:00Z", "tags": ["billing"]},
    {"id": 2, "status": "closed", "updated_at": "2026-01-02T10:30:00Z", "tags": ["login", "urgent"]},
    {"id": 3, "status": "open", "updated_at": "2026-01-03T16:45:00Z", "tags": ["billing"]},
]
SINCE = dlt.sources.incremental("updated_at", initial_value="2026-01-01T00:00:00Z")


# An argument such as `api_key=dlt.secrets.value` comes from the connection `dlt`: export DLT_SECRETS='api_key = "..."'
@dlt.resource(primary_key="id", write_disposition="merge", columns={"updated_at": {"data_type": "timestamp"}})
def tickets(updated_at=SINCE):
    yield [ticket for ticket in TICKETS if ticket["updated_at"] >= updated_at.start_value]


puppi_adapter_dlt.resource("crm/tickets", tickets, connection="dlt", checks=[check("not_null", columns=["status"])])

model("core/tickets_by_status", sql="""select status, count(*) as n from {{ input("crm/tickets") }} group by status""")
'''
