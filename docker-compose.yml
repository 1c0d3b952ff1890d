# Kafka, an example billing service, and Inquest between them. For trying it out: nothing outlives `down`.
#
#   docker compose up --build --detach
#   echo 'ada:{"order_id":"1","currency":"GBP","total_cents":950}' | kcat -P -K: -b 127.0.0.1:9092 -t orders
#   docker compose exec inquest inquest cases key ada
#   CURRENCIES=EUR,USD,GBP docker compose up --detach billing   # ships the fix
#
# The dashboard is at http://127.0.0.1:3000, and the alerts are at http://127.0.0.1:9090/alerts.
name: inquest

services:
  kafka:
    image: apache/kafka:4.4.0
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # The defaults ask for three brokers, without which no transaction can start.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      start_period: 60s

  create-topic:
    image: apache/kafka:4.4.0
    entrypoint: /opt/kafka/bin/kafka-topics.sh
    command: --bootstrap-server kafka:19092 --create --if-not-exists --topic orders --partitions 6
    depends_on:
      kafka:
        condition: service_healthy

  billing:
    image: python:3.13-slim
    command: python /app/handler.py
    user: nobody
    init: true # as process 1, Python would ignore SIGTERM
    environment:
      HOST: 0.0.0.0
      CURRENCIES: ${CURRENCIES:-EUR,USD}
    volumes:
      - ./examples/python/handler.py:/app/handler.py:ro

  inquest:
    build: .
    command: run /etc/inquest/topology.yaml
    stop_grace_period: 45s # longer than a handler call may take, so that it can drain
    ports:
      - 127.0.0.1:9464:9464
    environment:
      KAFKA_BROKERS: kafka:19092
      INQUEST_TOPOLOGY: /etc/inquest/topology.yaml
    volumes:
      - ./topologies/compose.yaml:/etc/inquest/topology.yaml:ro
    depends_on:
      create-topic:
        condition: service_completed_successfully
      billing:
        condition: service_started

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro

  grafana:
    image: grafana/grafana:11.6.0
    ports:
      - 127.0.0.1:3000:3000
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true" # as a viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/inquest.json
    volumes:
      - ./deploy/grafana/datasources.yaml:/etc/grafana/provisioning/datasources/inquest.yaml:ro
      - ./deploy/grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/inquest.yaml:ro
      - ./deploy/grafana/inquest.json:/etc/grafana/dashboards/inquest.json:ro
    depends_on: [prometheus]
