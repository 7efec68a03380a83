# A broker, a feeder of generated support messages, and the daemon. See docs/docker.md.
name: streamnb

x-streamnb: &streamnb
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # One node cannot hold the three replicas that these default to.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

  # The daemon never creates the topic that it reads, so an empty log does.
  topic:
    <<: *streamnb
    command: [produce, /dev/null, --bootstrap, "kafka:19092", --topic, tickets, --partitions, "2"]
    healthcheck: { disable: true }
    depends_on:
      kafka: { condition: service_healthy }

  feeder:
    <<: *streamnb
    restart: unless-stopped
    entrypoint: [sh, -c]
    command:
      - python /opt/streamnb/feed.py | streamnb produce - --bootstrap kafka:19092 --topic tickets --rate 200
    healthcheck: { disable: true }
    depends_on:
      topic: { condition: service_completed_successfully }

  daemon:
    <<: *streamnb
    restart: unless-stopped
    stop_grace_period: 1m
    command: [run, --bootstrap, "kafka:19092", --topic, tickets, --output, queues]
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["state:/state"]
    environment:
      # A published port does not reach a container's loopback, so the page needs a token.
      STREAMNB_HTTP: 0.0.0.0:8080
      STREAMNB_HTTP_TOKEN: ${STREAMNB_HTTP_TOKEN:-}
    depends_on:
      topic: { condition: service_completed_successfully }

volumes:
  kafka:
  state:
