# A gate for bare Protobuf messages, in no particular order.
name: shipping
kafka:
  bootstrap.servers: ${KAFKA_BROKERS:-localhost:9092}
source:
  topics: [shipments]
  start: earliest
ordering: none
payload:
  format: protobuf
  schema: ../schemas/shipment.example.proto
  message: shop.Shipment
checks:
  - {code: TOO_HEAVY, require: "value.parcels.all(it, it.grams <= 31500)"}
output:
  topic: shipments.valid
tests:
  - {name: a light parcel passes, value: '{"order_id": "1", "parcels": [{"grams": 900}]}', route: delivered}
  - {name: a heavy one does not, value: '{"order_id": "2", "parcels": [{"grams": 40000}]}', route: TOO_HEAVY}
  - {name: nor does half a message, value_base64: CgUx, route: MALFORMED_PAYLOAD}
