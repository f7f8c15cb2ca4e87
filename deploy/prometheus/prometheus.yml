global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# To be told of alerts, name your Alertmanager:
# alerting:
#   alertmanagers:
#     - static_configs: [{targets: ["alertmanager.example.org:9093"]}]

scrape_configs:
  - job_name: quietct
    static_configs:
      - targets: ["quietct:9464"]
