global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  # One job for each service, with the admin port of each of its sidecars. These are Compose's.
  - job_name: blog
    static_configs:
      - targets: ["seawall-1:9901", "seawall-2:9901"]
