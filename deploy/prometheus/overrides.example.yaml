# Your own thresholds and teams. Load a copy beside alerts.yaml. See docs/alerts.md.
groups:
  - name: inquest-overrides
    rules:
      - record: inquest:threshold
        labels: {measure: untouched_seconds, tier: routine}
        expr: 4 * 3600
      - record: inquest:threshold
        labels: {measure: untouched_seconds, message_type: instant}
        expr: 5 * 60
      - record: inquest:threshold
        labels: {measure: unresolved_cases, topology: ledger, tier: critical}
        expr: 0
      - record: inquest:team
        labels: {topology: ledger, team: ledger-team}
        expr: 1
