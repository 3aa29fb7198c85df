# Prometheus's rules for polylora workers. The thresholds are a start: fit them to your traffic.
groups:
  - name: polylora
    rules:
      - alert: PolyloraDown
        expr: up == 0 and on (job, instance) last_over_time(polylora_adapters[1h])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: PolyloraServerErrors
        expr: |
          sum by (job, instance) (rate(polylora_requests_total{route!~"/health|/metrics|/grpc.*", status=~"5..|INTERNAL|UNAVAILABLE"}[5m]))
            / sum by (job, instance) (rate(polylora_requests_total{route!~"/health|/metrics|/grpc.*"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of requests fail on {{ $labels.instance }}. Its log says why."

      - alert: PolyloraAdapterErrors
        expr: |
          sum by (job, adapter) (rate(polylora_adapter_requests_total{outcome=~"error|refused"}[5m]))
            / sum by (job, adapter) (rate(polylora_adapter_requests_total[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 20% of the requests for {{ $labels.adapter }} fail or are refused."

      - alert: PolyloraSlowFirstToken
        expr: |
          histogram_quantile(0.95, sum by (job, adapter, le) (rate(polylora_adapter_time_to_first_token_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One in 20 requests for {{ $labels.adapter }} waits over 10 s for its first token."

      - alert: PolyloraBudgetSpent
        expr: rate(polylora_budget_refusals_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} turns callers away for lack of {{ $labels.resource }}."

      - alert: PolyloraPoolTooSmall
        expr: rate(polylora_preemptions_total[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} computes prompts twice. Raise --kv-tokens."

      - alert: PolyloraAdapterMemoryTooSmall
        expr: rate(polylora_adapter_reloads_total[5m]) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps reloading adapters. Raise --adapter-memory."

      - alert: PolyloraAdapterLoadsFail
        expr: rate(polylora_adapter_failures_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load some adapter. Its log says which."

      - alert: PolyloraAdapterStale
        expr: polylora_adapters_stale > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves old weights for {{ $value }} adapters, since their new files are damaged or unreadable. Its log says which."
