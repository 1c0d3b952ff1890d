# Makes cases of the dead letters that a Spring application writes, with no change to that application.
name: legacy
kafka:
  bootstrap.servers: ${KAFKA_BROKERS:-localhost:9092}
source:
  topics: [orders] # where the records came from, and may be replayed to
ordering: check
watch:
  - topic: orders-dlt
payload:
  format: json # a replay has to pass this
tests:
  - {name: a whole order may be replayed, value: '{"order_id": "1"}', route: delivered}
  - {name: half of one may not, value: '{"order_id": ', route: MALFORMED_PAYLOAD}
