# What docker-compose.yml runs. Queries and commands can use this file from the host too.
name: billing
kafka:
  bootstrap.servers: ${KAFKA_BROKERS:-127.0.0.1:9092}
source:
  topics: [orders]
  start: earliest
ordering: check
handler:
  url: http://billing:8080/orders
  health: http://billing:8080/health
verify: handler # the service answers only once it has billed, so its answer closes the case
metrics:
  listen: 0.0.0.0:9464
