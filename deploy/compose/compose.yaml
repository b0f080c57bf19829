# For trying Seawall on one machine. A blog has two sidecars, Redis, Prometheus and Grafana:
#
#     docker compose -f deploy/compose/compose.yaml up --build
#     curl -i -H 'Host: blog.test' http://127.0.0.1:8081/posts/1    # a miss
#     curl -i -H 'Host: blog.test' http://127.0.0.1:8082/posts/1    # a hit, from Redis
#
# A shop on PostgreSQL has a sidecar with no rules, which learns from the shop's SQL:
#
#     curl -i http://127.0.0.1:8083/products/spade                  # a miss, and then hits
#     docker compose -f deploy/compose/compose.yaml exec postgres \
#         psql -U shop -c 'UPDATE products SET price = 30 WHERE id = 1'
#     curl -i http://127.0.0.1:8083/products/spade                  # the new price
#
# The blog's dashboard is at http://127.0.0.1:3000. Every port is published on loopback only, and
# the passwords here are only for this trial.
name: seawall

x-report-key: &report-key only-for-this-trial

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

  seawall-shop:
    <<: *sidecar
    command: [run, --origin, "http://shop:8000", --database, "postgres://seawall:seawall@postgres:5432/shop"]
    environment:
      SEAWALL_REPORT_KEY: *report-key
    volumes: []
    ports: ["127.0.0.1:8083:9900"]
    depends_on:
      shop:
        condition: service_healthy

  shop:
    image: python:3.13-slim
    user: nobody
    init: true
    environment:
      DATABASE_URL: postgres://shop:shop@postgres:5432/shop
      SEAWALL_REPORT_KEY: *report-key
      PYTHONPATH: /shop:/reporter
      HOME: /tmp
    command:
      - sh
      - -c
      - >-
        pip install --user --quiet Flask==3.1.3 gunicorn==27.0.1 'psycopg[binary]==3.3.11' SQLAlchemy==2.1.10
        && exec python -m gunicorn --bind 0.0.0.0:8000 app:app
    volumes:
      - ../../examples/learned:/shop:ro
      - ../../reporters/python:/reporter:ro
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8000))"]
      interval: 30s
      start_period: 2m
      start_interval: 1s
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17-alpine
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: shop
    volumes:
      - ../../examples/learned/schema.sql:/docker-entrypoint-initdb.d/1-schema.sql:ro
      - ./feed.sql:/docker-entrypoint-initdb.d/2-feed.sql:ro
    healthcheck:
      # Over TCP, because the server that runs those two files listens only on a Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, shop]
      interval: 30s
      start_period: 1m
      start_interval: 1s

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
