# An API, two sidecars, Redis, Prometheus and Grafana, for trying Seawall on one machine:
#
#     docker compose -f deploy/compose/compose.yaml up --build
#     curl -i -H 'Host: blog.test' http://127.0.0.1:8081/posts/1    # a miss
#     curl -i -H 'Host: blog.test' http://127.0.0.1:8082/posts/1    # a hit, from Redis
#
# The dashboard is at http://127.0.0.1:3000. Every port is published on loopback only.
name: seawall

x-sidecar: &sidecar
  build: ../..
  environment:
    SEAWALL_CONFIG: /etc/seawall/seawall.toml
  volumes:
    # A folder, because a file that is mounted alone misses an editor's save.
    - ./seawall:/etc/seawall:ro
  read_only: true
  cap_drop: [ALL]
  mem_limit: 256m
  stop_grace_period: 45s
  depends_on:
    api:
      condition: service_healthy

services:
  seawall-1:
    <<: *sidecar
    ports: ["127.0.0.1:8081:9900"]

  seawall-2:
    <<: *sidecar
    ports: ["127.0.0.1:8082:9900"]

  api:
    image: node:22-alpine
    user: node
    working_dir: /home/node
    init: true
    command:
      - sh
      - -c
      - cp /seed.json db.json && exec npx --yes json-server@0.17.4 db.json --host 0.0.0.0 --delay 200
    volumes:
      - ./db.json:/seed.json:ro
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/posts"]
      interval: 30s
      start_period: 2m
      start_interval: 1s

  redis:
    image: redis:7.2-alpine
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, volatile-lru]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ../prometheus:/etc/prometheus:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/seawall.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/seawall.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/seawall.yaml:ro
      - ../grafana:/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
