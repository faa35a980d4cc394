# Turns the project's own containers into lanes. They keep its image, capabilities and network.
services:
  server:
    entrypoint: [python, -m, benchmarks.lanes.server]
    command: ["${FEDRIG_WORKERS}"]
    cpu_shares: 16384
  worker:
    entrypoint: [python, -m, benchmarks.lanes.worker]
    command: []
    restart: "no"
    cpu_shares: 16384
    volumes: [".:/project:ro,z"]
