# The whole system on one machine, learning from a simulated shop. See docs/operations.md.

x-stream-ctr: &stream-ctr
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    STREAM_CTR_KAFKA: kafka:9092
    STREAM_CTR_STORE: redis://redis:6379/0
    STREAM_CTR_DEAD_LETTER_TOPIC: rejects
    STREAM_CTR_WINDOW: 10s  # short, so that it learns at once
    STREAM_CTR_GRACE: 2s

x-readiness: &readiness
  interval: 10s
  timeout: 5s
  start_period: 3m  # it may have to compile

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *readiness
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      timeout: 30s

  redis:
    image: redis:7.4.7-alpine
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --save, "", --maxmemory, 1200mb, --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    healthcheck:
      <<: *readiness
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  topics:
    <<: *stream-ctr
    command: [topics, --partitions, "2", --retention, 1d]
    restart: "no"
    depends_on:
      kafka: {condition: service_healthy}

  traffic:
    <<: *stream-ctr
    command: [simulate, --rate, "200", --click-delay, 300ms]
    depends_on:
      topics: {condition: service_completed_successfully}

  trainer: &trainer
    <<: *stream-ctr
    command: [train, --metrics-host, 0.0.0.0, --metrics-port, "9100"]
    depends_on:
      topics: {condition: service_completed_successfully}
      redis: {condition: service_healthy}
    healthcheck:
      <<: *readiness
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9100/readyz')"]

  worker:
    <<: *trainer
    command: [join, --metrics-host, 0.0.0.0, --metrics-port, "9100"]
    deploy:
      replicas: 0  # until compose.workers.yaml is given too

  scorer:
    <<: *stream-ctr
    command: [serve, --host, 0.0.0.0, --port, "8080", --wait, 10m, --cache, /tmp/model.cache]
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      <<: *readiness
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]

  ranker:
    <<: *stream-ctr
    entrypoint: [python, /ranker.py, "http://scorer:8080"]
    volumes: ["./ranker.py:/ranker.py:ro"]
    depends_on:
      scorer: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:  # no accounts at all: visitors can look, and nobody can log in
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/stream-ctr/dashboard.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/stream-ctr.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/stream-ctr.yml:ro
      - ./grafana/dashboard.json:/etc/stream-ctr/dashboard.json:ro

volumes:
  kafka:
  redis:
  prometheus:
