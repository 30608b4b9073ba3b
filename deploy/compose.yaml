# The shop example on a laptop, with generated traffic:
#   docker compose -f deploy/compose.yaml up --build
#   docker compose -f deploy/compose.yaml up --scale worker=3
# The status page is at http://localhost:9464. All services share Kafka's network, so `localhost` in config/shop.toml
# is right inside the containers and on the laptop alike.
name: freshet

x-freshet: &freshet
  image: freshet:0.1.0
  pull_policy: never
  network_mode: service:kafka
  volumes: ["../config/shop.toml:/etc/freshet/freshet.toml:ro"]
  # Until the registry answers and the topics are there.
  restart: on-failure

services:
  kafka:
    # Its default settings are those of one broker at localhost:9092.
    image: apache/kafka:4.1.0
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:8081:8081", "127.0.0.1:6379:6379", "127.0.0.1:9464:9464"]
    healthcheck:
      test: ["CMD", "/opt/kafka/bin/kafka-topics.sh", "--bootstrap-server", "localhost:9092", "--list"]
      interval: 30s
      timeout: 20s
      start_period: 60s
      start_interval: 3s

  registry:
    image: confluentinc/cp-schema-registry:8.0.0
    network_mode: service:kafka
    depends_on: { kafka: { condition: service_healthy } }
    environment:
      SCHEMA_REGISTRY_HOST_NAME: localhost
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8081
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: localhost:9092

  redis:
    image: redis:8-alpine
    network_mode: service:kafka

  monitor:
    <<: *freshet
    build: { context: .., dockerfile: deploy/Dockerfile }
    pull_policy: build
    command: ["monitor", "--listen", "0.0.0.0:9464"]

  traffic:
    <<: *freshet
    command: ["generate", "--rate", "2000", "--mix", "rich"]
    depends_on: [monitor, registry]

  worker:
    <<: *freshet
    # Any free port, so that there can be several.
    command: ["run", "--listen", "127.0.0.1:0"]
    depends_on: [redis, traffic]
