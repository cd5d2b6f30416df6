# A gateway on Redis, with Prometheus, the alert rules and the dashboard, for one machine.
# Set the four variables that it asks for, then:  docker compose -f deploy/compose/compose.yaml up --build
name: checkrein

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  checkrein:
    <<: *confined
    image: checkrein:0.1.0
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    pull_policy: build # no image is published, so one of this name elsewhere is a stranger's
    command: [serve]
    environment:
      CHECKREIN_CONFIG: /etc/checkrein/checkrein.yaml
      CHECKREIN_ADMIN_TOKEN: ${CHECKREIN_ADMIN_TOKEN:?set it to a long random string, for /ui and /admin}
      PROVIDER_KEY: ${PROVIDER_KEY:?set it to your OpenAI key}
      AGENT_KEY: ${AGENT_KEY:?set it to a long random string, which agents send as their API key}
    volumes: ["./checkrein.yaml:/etc/checkrein/checkrein.yaml:ro"]
    ports: ["127.0.0.1:4141:4141", "127.0.0.1:9464:9464"]
    networks: [default, store]
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz', timeout=3)"]
      interval: 10s
      start_period: 30s
    stop_grace_period: 40s # above shutdown_grace (25s)
    cpus: 1
    mem_limit: 2g

  redis:
    <<: *confined
    image: redis:8-alpine
    user: redis
    # Every charge is on disk before it is acknowledged, and a full Redis refuses writes rather than forget spend.
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory, 512mb, --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    networks: [store] # whoever reaches Redis can rewrite recorded spend, so only checkrein does
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
    cpus: 1
    mem_limit: 1g

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ../monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:9090/-/ready"]
    cpus: 1
    mem_limit: 512m

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a password for Grafana's user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/checkrein.json
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/checkrein.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/checkrein.yaml:ro
      - ../monitoring/dashboard.json:/etc/dashboards/checkrein.json:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:3000/api/health"]
    cpus: 1
    mem_limit: 512m

networks:
  store: {internal: true}

volumes:
  redis:
  prometheus:
  grafana:
