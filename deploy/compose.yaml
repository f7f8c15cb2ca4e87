# The service with its monitoring: GRAFANA_PASSWORD=... docker compose -f deploy/compose.yaml up -d
name: quietct

x-hardened: &hardened
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

services:
  quietct:
    <<: *hardened
    image: quietct
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    # Under a new name, a new container would wait for the old one's lease to lapse.
    hostname: quietct
    init: true
    shm_size: 512m
    stop_grace_period: 30s
    ports: ["11112:11112"]
    volumes:
      - quietct:/var/lib/quietct
      - ./quietct.toml:/etc/quietct/quietct.toml:ro
    healthcheck:
      test: [CMD, wget, --no-proxy, -qO-, "http://127.0.0.1:9464/healthz"]
      start_period: 30s

  prometheus:
    <<: *hardened
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - prometheus:/prometheus
      - ./prometheus:/etc/prometheus:ro

  grafana:
    <<: *hardened
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana's admin}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - grafana:/var/lib/grafana
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/quietct.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/quietct.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/quietct.json:ro

volumes:
  quietct:
  prometheus:
  grafana:
