# `docker compose up`, then open http://127.0.0.1:8000. docs/deployment.md says how to adapt it.
name: sgdstream

x-sgdstream: &sgdstream
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  volumes:
    - compiled:/var/cache/sgdstream
  depends_on:
    kafka:
      condition: service_healthy

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    stop_grace_period: 30s
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    # Any KAFKA_ variable discards the image's defaults, so all that is needed is here.
    environment:
      CLUSTER_ID: c2dkc3RyZWFtLWNvbXBvcw
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:19093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: SERVICES
      KAFKA_LISTENERS: SERVICES://:19092,HOST://:9092,CONTROLLER://localhost:19093
      KAFKA_ADVERTISED_LISTENERS: SERVICES://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: SERVICES:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "localhost:19092"]
      interval: 15s
      timeout: 15s
      retries: 5
      start_period: 60s

  replay:
    <<: *sgdstream
    restart: on-failure
    command: [replay, "river:Shuttle", "kafka://kafka:19092/samples", --rate, "50", --resume]

  trainer:
    <<: *sgdstream
    command:
      - run
      - kafka://kafka:19092/samples
      - --output=kafka://kafka:19092/weights
      - "--set=challengers=[{optimizer: sgd, learning_rate: 0.01}]"
      - --set=metrics.host=0.0.0.0
      - --set=metrics.port=9464
    ports:
      - 127.0.0.1:9464:9464

  subscriber:
    <<: *sgdstream
    command: [subscribe, "kafka://kafka:19092/weights"]

  dashboard:
    <<: *sgdstream
    command: [serve, "kafka://kafka:19092/weights", --host, 0.0.0.0, --port, "8000"]
    ports:
      - 127.0.0.1:8000:8000

volumes:
  kafka:
  compiled:
