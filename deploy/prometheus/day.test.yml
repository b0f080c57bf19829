# The rule that looks back a day, in steps that keep its test quick.
rule_files: [rules.yml]
evaluation_interval: 30m
# Without this, promtool may run an alert before the records that it reads.
group_eval_order: [seawall-records, seawall-serving, seawall-fleet, seawall-consistency, seawall-layers, seawall-changes]

tests:
  - name: a hit rate that halves alerts, unless the route is nearly idle
    interval: 1m
    input_series:
      - { series: 'seawall_requests_total{job="shop", route="/busy", outcome="l1_hit"}', values: 0+600x1440 864000+60x120 }
      - { series: 'seawall_requests_total{job="shop", route="/busy", outcome="miss"}', values: 0+120x1560 }
      - { series: 'seawall_requests_total{job="shop", route="/idle", outcome="l1_hit"}', values: 0+10x1440 14400x120 }
      - { series: 'seawall_requests_total{job="shop", route="/idle", outcome="miss"}', values: 0+2x1560 }
    alert_rule_test:
      - { eval_time: 24h, alertname: SeawallHitRateFell }
      - eval_time: 26h
        alertname: SeawallHitRateFell
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, route: /busy }
            exp_annotations: { summary: "The hit rate of /busy is under half of yesterday's. Ask seawall explain why." }
