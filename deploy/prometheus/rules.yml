# One job is one service: the sidecars that share a Redis namespace.
groups:
  - name: seawall-records
    rules:
      # A route's series appear with its first request, and `rate` misses what a series counted
      # before its first scrape. So a series that some scrapes in the window lacked counts in full.
      # Every scrape has seawall_l1_entries.
      - record: job_route_outcome:seawall_requests:rate5m
        expr: |
          sum by (job, route, outcome) (
            seawall_requests_total / 300
            and count_over_time(seawall_requests_total[5m])
              < on (job, instance) group_left count_over_time(seawall_l1_entries[5m])
            or rate(seawall_requests_total[5m])
          )

      - record: job_route_result:seawall_origin_requests:rate5m
        expr: |
          sum by (job, route, result) (
            seawall_origin_requests_total / 300
            and count_over_time(seawall_origin_requests_total[5m])
              < on (job, instance) group_left count_over_time(seawall_l1_entries[5m])
            or rate(seawall_origin_requests_total[5m])
          )

      - record: job_route_result:seawall_verify_checks:rate15m
        expr: |
          sum by (job, route, result) (
            seawall_verify_checks_total / 900
            and count_over_time(seawall_verify_checks_total[15m])
              < on (job, instance) group_left count_over_time(seawall_l1_entries[15m])
            or rate(seawall_verify_checks_total[15m])
          )

      - record: job_route:seawall_hits:ratio_rate5m
        expr: |
          sum by (job, route) (job_route_outcome:seawall_requests:rate5m{outcome=~"l1_hit|l2_hit|stale|collapsed"})
          /
          sum by (job, route) (job_route_outcome:seawall_requests:rate5m{outcome!~"bypass|refused|error"})

      - record: job:seawall_origin_load_saved:ratio_rate5m
        expr: |
          1 - sum by (job) (job_route_result:seawall_origin_requests:rate5m{result!="overloaded"})
              / sum by (job) (job_route_outcome:seawall_requests:rate5m)

  - name: seawall-serving
    rules:
      # Look at: Its log and its memory limit.
      - alert: SeawallDown
        # The second half picks the targets that are Seawall, whatever their job is called.
        expr: up == 0 and on (job, instance) last_over_time(seawall_l1_entries[6h])
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Prometheus can't scrape {{ $labels.instance }}."

      # Look at: `seawall_reasons_total`, then the origin.
      - alert: SeawallErrors
        expr: |
          sum by (job, route) (job_route_outcome:seawall_requests:rate5m{outcome="error"})
          / sum by (job, route) (job_route_outcome:seawall_requests:rate5m) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 5% of requests for {{ $labels.route }} get no response from the origin."

      # Look at: The origin, before `stale_if_error` runs out.
      - alert: SeawallOriginFailing
        expr: |
          sum by (job, route) (job_route_result:seawall_origin_requests:rate5m{result=~"failed|unreachable|broken|timeout"})
          / sum by (job, route) (job_route_result:seawall_origin_requests:rate5m) > 0.25
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The origin is failing on {{ $labels.route }}. Stale entries may be hiding that for now."

      # Look at: `seawall explain`: a new header or cookie may be splitting the cache.
      - alert: SeawallHitRateFell
        expr: |
          job_route:seawall_hits:ratio_rate5m < job_route:seawall_hits:ratio_rate5m offset 1d / 2
          and on (job, route) sum by (job, route) (job_route_outcome:seawall_requests:rate5m) > 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The hit rate of {{ $labels.route }} is under half of yesterday's. Ask seawall explain why."

      # Look at: `seawall_filter_loads_total`, and the log.
      - alert: SeawallFilterOpen
        expr: seawall_filter_ready == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Filter {{ $labels.filter }} lets every id through on {{ $labels.instance }}."

      # Look at: `seawall check`.
      - alert: SeawallReloadFailed
        expr: seawall_config_reload_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} rejected its configuration file, and wouldn't start again with it."

  - name: seawall-fleet
    rules:
      # Look at: Its log, which names the cause once.
      - alert: SeawallCutOff
        # Without Redis the gauge is 0 too, but no call to Redis ever fails.
        expr: |
          seawall_fleet_connected == 0
          and on (job, instance) sum by (job, instance) (seawall_redis_errors_total) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} can't reach Redis, so it doesn't hear of other sidecars' writes."

      # Look at: Redis. Keep that sidecar running: its queue is in memory.
      - alert: SeawallInvalidationsQueued
        expr: min_over_time(seawall_fleet_queued_invalidations[2m]) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Writes through {{ $labels.instance }} haven't reached the other sidecars, which may serve old data."

  - name: seawall-consistency
    rules:
      # Look at: Writes that bypass Seawall, missing `tags`, or a field for `ignore_fields`.
      - alert: SeawallOldAnswers
        expr: |
          sum by (job, route) (rate(seawall_verify_checks_total{result="different"}[30m]))
          / sum by (job, route) (rate(seawall_verify_checks_total{result=~"same|different"}[30m])) > 0.01
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of the checked hits on {{ $labels.route }} differ from the origin's response."

      # Look at: The route's `credentials`. It may need `"per-user"`.
      - alert: SeawallAnswersDifferByUser
        expr: sum by (job, route) (job_route_result:seawall_verify_checks:rate15m{result="different_user"}) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.route }} shares its entries, but the origin may answer each user differently."

  - name: seawall-layers
    rules:
      # Look at: The origin's `flush` path. Raise the threshold if `flush_every` is over a minute.
      - alert: SeawallChangesUnflushed
        expr: max by (job, layer) (seawall_layer_unflushed_age_seconds) > 60
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Changes to {{ $labels.layer }} aren't reaching the origin, so only Redis has them."

      # Look at: The log, then the origin's `flush` path.
      - alert: SeawallFlushesFailing
        expr: sum by (job, layer) (rate(seawall_layer_flushes_total{result="failed"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Flushes of {{ $labels.layer }} keep failing."

      # Look at: `/v1/refused` on the admin port, then the origin's `flush` path.
      - alert: SeawallRowsRefused
        expr: max by (job, layer) (seawall_layer_refused_rows) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The origin refuses rows of {{ $labels.layer }}, so only Redis has them."

      # Look at: Its `maxmemory-policy`: `noeviction` and `volatile-*` are safe.
      - alert: SeawallRedisMayEvict
        expr: max by (job) (seawall_layer_eviction_unsafe) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Redis's maxmemory-policy could evict data that only Redis has."

  - name: seawall-changes
    rules:
      # Look at: The log, and `seawall check`.
      - alert: SeawallFeedDown
        expr: max by (job) (seawall_changes_state{state="following"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No sidecar follows the database, so entries that depend on it are unconfirmed and go to the origin."

      # Look at: Bulk writes, and the CPU of the sidecar that follows the feed.
      - alert: SeawallFeedLagging
        expr: |
          max by (job) (seawall_changes_lag_seconds and on (job, instance) seawall_changes_state{state="following"} == 1) > 30
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The change feed is over 30 seconds behind the database."

      # Look at: Bulk writes, commits that wait for a standby, and the log.
      - alert: SeawallFeedBehind
        expr: |
          min by (job) (avg_over_time(seawall_changes_up_to_date[10m])) < 0.9
          and max by (job) (seawall_changes_state{state="following"}) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The change feed keeps falling behind, and entries that depend on it then go to the origin."

      # Look at: `seawall check`, which names the setting or the replica identity.
      - alert: SeawallFeedPurgesWide
        expr: sum by (job, cause) (rate(seawall_changes_wide_purges_total{cause=~"statement|unreadable"}[10m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The change feed can't tell which rows changed, and keeps purging widely. Run seawall check."
