# A sidecar: each order is posted to the application, such as one of those in examples/.
name: billing
kafka:
  bootstrap.servers: ${KAFKA_BROKERS:-localhost:9092}
source:
  topics: [orders]
  start: earliest
ordering: hold # a key's later records wait behind its dead letter
handler:
  url: http://127.0.0.1:8080/orders
  health: http://127.0.0.1:8080/health
  version: ${APP_VERSION:-dev}
metrics:
  listen: 127.0.0.1:9464
