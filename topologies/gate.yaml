# An exactly-once gate: valid orders go on to orders.valid, and the rest become cases.
# Whoever reads orders.valid needs isolation.level=read_committed.
name: checked
kafka:
  bootstrap.servers: ${KAFKA_BROKERS:-localhost:9092}
source:
  topics: [orders]
  start: earliest
ordering: check
payload:
  format: json
  schema: ../schemas/order.example.json
output:
  topic: orders.valid
verify: handler # in a gate, the committed forward closes the case
tests:
  - {name: euros pass, value: '{"order_id": "1", "currency": "EUR", "total_cents": 1200}', route: delivered}
  - {name: half an order does not, value: '{"order_id": ', route: MALFORMED_PAYLOAD}
