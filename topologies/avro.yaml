# Avro behind a schema registry. The handler gets batches of JSON, in the shape of the reader schema.
name: invoices
kafka:
  bootstrap.servers: ${KAFKA_BROKERS:-localhost:9092}
source:
  topics: [orders]
  start: earliest
ordering: hold
payload:
  format: avro
  registry:
    url: ${REGISTRY_URL:-http://localhost:8081}
  schema: ../schemas/order.example.avsc
checks:
  - {code: NOTHING_TO_BILL, require: double(value.total) > 0.0}
handler:
  url: http://127.0.0.1:8080/orders
  format: batch
tests:
  - name: an order passes
    value: '{"order_id": "1", "total": "12.50", "placed_at": "2027-01-02T14:31:05Z"}'
    route: delivered
  - name: a free one does not
    value: '{"order_id": "2", "total": "0.00", "placed_at": "2027-01-02T14:31:05Z", "coupon": "ALL"}'
    route: NOTHING_TO_BILL
  - {name: nor do bytes with no schema id, value_base64: e30=, route: MALFORMED_PAYLOAD}
