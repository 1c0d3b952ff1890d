# A sidecar whose cases know what they mean to the business. docs/runbook.md works an incident with it.
name: ledger
kafka:
  bootstrap.servers: ${KAFKA_BROKERS:-localhost:9092}
source:
  topics: [payments]
  start: earliest
ordering: hold
payload:
  format: json
  schema: ../schemas/payment.example.json
checks:
  - {code: INSTANT_LIMIT, require: value.cents <= 10000000, message_types: [instant]}
handler:
  url: http://127.0.0.1:8080/payments
  health: http://127.0.0.1:8080/health
  version: ${APP_VERSION:-dev}
business:
  fields:
    operation_id: {payload: /payment_id}
    entity_id: {key: true}
    entity_type: {value: account, public: true}
    message_type: {payload: /type, public: true}
    tenant: {payload: /bank}
    amount: {payload: /cents, scale: 2, public: true}
    currency: {payload: /currency, public: true}
  retention_label: financial
  recoverability: replayable
  fallback: support keys the payment in by hand
tiers:
  - {name: critical, acknowledge: 15m, explain: 1h, decide: 2h, restore: 4h}
  - {name: routine, acknowledge: 4h, restore: 24h, hours: {zone: Europe/Berlin}}
rules:
  - {name: large, when: business.amount >= 10000.0, tier: critical}
  - {name: malformed, when: stage == "validation", class: business-validation-failed, owner: gateway-team}
  - {name: rest, business_owner: treasury, tier: routine}
tests:
  - name: a standard payment has no limit
    value: '{"payment_id": "p1", "type": "standard", "cents": 20000000, "currency": "EUR"}'
    route: delivered
  - name: a large instant payment is refused, and is critical
    value: '{"payment_id": "p2", "type": "instant", "cents": 20000000, "currency": "EUR"}'
    route: INSTANT_LIMIT
    tier: critical
  - name: a malformed payment goes to the gateway's team
    value: '{"payment_id": "p3", "type": "standard", "cents": 100, "currency": "eur"}'
    route: SCHEMA_VIOLATION
    owner: gateway-team
