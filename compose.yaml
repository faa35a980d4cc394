# `docker compose up` runs the demo and leaves its results under runs/. docs/running.md lists the variables.
name: fedrig

x-fedrig: &fedrig
  image: ${FEDRIG_IMAGE:-fedrig:local}
  pull_policy: never
  init: true
  restart: "no"

services:
  server:
    <<: *fedrig
    # Only one service builds the image, since builds of one tag can collide.
    pull_policy: build
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        PYTHON_IMAGE: ${FEDRIG_PYTHON_IMAGE:-python:3.12-slim}
        TORCH_BACKEND: ${FEDRIG_TORCH_BACKEND-cpu}
    command: serve --listen 0.0.0.0 --quota-helper quotas --shape-links
    environment:
      FEDRIG_EXPERIMENT: ${FEDRIG_EXPERIMENT:-demo}
      FEDRIG_SET: ${FEDRIG_SET:-}
      FEDRIG_WORKERS: ${FEDRIG_WORKERS:-}
      FEDRIG_OUT: ${FEDRIG_OUT:-}
      FEDRIG_STAY: ${FEDRIG_STAY:-true}
      FEDRIG_MNIST_URL: ${FEDRIG_MNIST_URL:-}
    cap_add: [NET_ADMIN]
    networks: [devices, quotas, monitoring]
    ports: ["127.0.0.1:${FEDRIG_PORT:-8780}:8780"]
    volumes:
      - .:/project:ro,z
      - ${FEDRIG_RUNS:-./runs}:/project/runs:z
      - ${FEDRIG_DATA:-data}:/data:rw${FEDRIG_DATA:+,z}
    # So that on Ctrl-C the server stops first, and has time to save the results so far.
    depends_on: [worker, quotas]
    stop_grace_period: 60s

  worker:
    <<: *fedrig
    command: worker --server server --shape-links
    deploy:
      replicas: ${FEDRIG_WORKERS:-8}
    cap_add: [NET_ADMIN]
    networks: [devices]
    volumes:
      - ${FEDRIG_RUNS:-./runs}:/project/runs:z
      - ${FEDRIG_DATA:-data}:/data:ro${FEDRIG_DATA:+,z}

  # The Docker socket is root on the host. Only this helper holds it, and only the server can reach the helper.
  # FEDRIG_DOCKER_SOCKET=/dev/null does without it, and training is then paced.
  quotas:
    <<: *fedrig
    command: quota-helper
    cap_drop: [ALL]
    read_only: true
    security_opt: ["label=disable", "no-new-privileges:true"]
    networks: [quotas]
    volumes:
      - ${FEDRIG_DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock

  prometheus:
    image: ${FEDRIG_PROMETHEUS_IMAGE:-prom/prometheus:v3.14.0}
    restart: "no"
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --log.level=warn
    networks: [monitoring]
    ports: ["127.0.0.1:${FEDRIG_PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./deploy/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro,z

networks:
  devices:
    internal: true
  quotas:
    internal: true
  monitoring:

volumes:
  data:
