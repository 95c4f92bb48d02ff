# Three brokers with an executor on each one's host, a driver and a waiting one, and a feeder. See docs/deploy.md.
name: tranche

x-broker: &broker
  image: ${KAFKA_IMAGE:-apache/kafka:4.4.0}
  restart: unless-stopped
  healthcheck:
    test: ["CMD", "bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/9092"]
    interval: 2s
    start_period: 2m

x-broker-settings: &broker-settings
  CLUSTER_ID: dHJhbmNoZS1jb21wb3NlMQ
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka-1:9093,2@kafka-2:9093,3@kafka-3:9093
  KAFKA_LOG_DIRS: /var/lib/kafka/data
  KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
  KAFKA_DEFAULT_REPLICATION_FACTOR: 3
  KAFKA_MIN_INSYNC_REPLICAS: 2
  KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 3
  KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 3
  KAFKA_HEAP_OPTS: -Xmx512m

x-tranche: &tranche
  image: tranche:local
  pull_policy: never
  restart: unless-stopped
  environment:
    # Compose's network is private, and the pages are published on loopback only. A token is used if one is set.
    TRANCHE_INSECURE: "true"
    TRANCHE_TOKEN: ${TRANCHE_TOKEN:-}
    TRANCHE_DRIVER: driver-1:7077,driver-2:7077
    TRANCHE_SLOTS: 1
    TRANCHE_MEMORY: 512MB
  volumes:
    - checkpoints:/data
    - ./deploy/compose/job.toml:/job/job.toml:ro

services:
  kafka-1:
    <<: *broker
    environment: { <<: *broker-settings, KAFKA_NODE_ID: 1, KAFKA_ADVERTISED_LISTENERS: "PLAINTEXT://kafka-1:9092" }
    volumes: [kafka-1:/var/lib/kafka/data]
  kafka-2:
    <<: *broker
    environment: { <<: *broker-settings, KAFKA_NODE_ID: 2, KAFKA_ADVERTISED_LISTENERS: "PLAINTEXT://kafka-2:9092" }
    volumes: [kafka-2:/var/lib/kafka/data]
  kafka-3:
    <<: *broker
    environment: { <<: *broker-settings, KAFKA_NODE_ID: 3, KAFKA_ADVERTISED_LISTENERS: "PLAINTEXT://kafka-3:9092" }
    volumes: [kafka-3:/var/lib/kafka/data]

  feeder:
    image: ${KAFKA_IMAGE:-apache/kafka:4.4.0}
    entrypoint: [bash, /feed.sh]
    init: true
    restart: unless-stopped
    volumes: [./deploy/compose/feed.sh:/feed.sh:ro]
    healthcheck: { test: ["CMD", "test", "-e", "/tmp/topics-exist"], interval: 2s, start_period: 2m }
    depends_on:
      kafka-1: { condition: service_healthy }
      kafka-2: { condition: service_healthy }
      kafka-3: { condition: service_healthy }

  driver-1:
    <<: *tranche
    build:
      context: .
      args:
        RUST_IMAGE: ${RUST_IMAGE:-rust:1.95-bookworm}
        BASE_IMAGE: ${BASE_IMAGE:-debian:bookworm-slim}
    command: driver /job/job.toml --listen 0.0.0.0:7077 --advertise driver-1 --http 0.0.0.0:4040
    ports: ["127.0.0.1:4040:4040"]
    depends_on: { feeder: { condition: service_healthy } }
  driver-2:
    <<: *tranche
    command: driver /job/job.toml --listen 0.0.0.0:7077 --advertise driver-2 --http 0.0.0.0:4040
    ports: ["127.0.0.1:4041:4040"]
    depends_on: [driver-1]

  executor-1:
    <<: *tranche
    network_mode: service:kafka-1
    command: executor --id executor-1 --host kafka-1 --listen 0.0.0.0:7078 --advertise kafka-1
  executor-2:
    <<: *tranche
    network_mode: service:kafka-2
    command: executor --id executor-2 --host kafka-2 --listen 0.0.0.0:7078 --advertise kafka-2
  executor-3:
    <<: *tranche
    network_mode: service:kafka-3
    command: executor --id executor-3 --host kafka-3 --listen 0.0.0.0:7078 --advertise kafka-3

  # More executors, on hosts of their own: docker compose up -d --scale executor=2
  executor:
    <<: *tranche
    scale: 0
    command: executor --listen 0.0.0.0:7078

volumes:
  checkpoints:
  kafka-1:
  kafka-2:
  kafka-3:
