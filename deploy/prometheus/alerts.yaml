# For Prometheus 2.42 or later. docs/alerts.md explains each alert, and how to set thresholds and teams.
# It is one group because each rule reads those above it.
groups:
  - name: inquest
    rules:
      - record: inquest:dead_lettered:ratio_rate5m
        expr: |
          sum by (topology) (rate(inquest_records_total{outcome="dead_lettered"}[5m]))
            / (sum by (topology) (rate(inquest_records_total[5m])) > 0)
      - record: inquest:role_active:max
        expr: max by (topology, role) (inquest_role_active)

      # What has a threshold, each with its default. Gauges take `max`: in a failover, two controllers can both show.
      - record: inquest:measure
        labels: {measure: arrivals_per_minute}
        expr: 60 * sum by (topology, message_type, tier, owner) (rate(inquest_cases_opened_total[5m]))
      - {record: "inquest:default", labels: {measure: arrivals_per_minute}, expr: 10}

      - record: inquest:measure
        labels: {measure: unresolved_cases}
        expr: max by (topology, message_type, tier, owner) (inquest_unresolved_cases)
      - {record: "inquest:default", labels: {measure: unresolved_cases}, expr: 100}

      - record: inquest:measure
        labels: {measure: untouched_seconds}
        expr: max by (topology, message_type, tier, owner) (inquest_oldest_untouched_case_age_seconds)
      - {record: "inquest:default", labels: {measure: untouched_seconds}, expr: 15 * 60}

      - record: inquest:measure
        labels: {measure: overdue_cases}
        expr: max by (topology, message_type, tier, owner) (inquest_overdue_cases)
      - {record: "inquest:default", labels: {measure: overdue_cases}, expr: 0}

      - record: inquest:measure
        labels: {measure: unowned_cases}
        expr: max by (topology, message_type, tier, owner) (inquest_unowned_cases)
      - {record: "inquest:default", labels: {measure: unowned_cases}, expr: 0}

      - record: inquest:measure
        labels: {measure: repeat_failures}
        expr: sum by (topology, message_type, tier, owner) (increase(inquest_repeat_failures_total[15m]))
      - {record: "inquest:default", labels: {measure: repeat_failures}, expr: 0}

      - record: inquest:measure
        labels: {measure: stalled_seconds}
        expr: max by (topology, topic) (inquest_seconds_without_progress)
      - {record: "inquest:default", labels: {measure: stalled_seconds}, expr: 5 * 60}

      - record: inquest:measure
        labels: {measure: unread_seconds_left}
        expr: min by (topology, topic) (inquest_seconds_until_unread_expire)
      - {record: "inquest:default", labels: {measure: unread_seconds_left}, expr: 6 * 3600}

      - record: inquest:measure
        labels: {measure: unimported_seconds_left}
        expr: min by (topology, topic) (inquest_seconds_until_unimported_expire and inquest_import_lag > 0)
      - {record: "inquest:default", labels: {measure: unimported_seconds_left}, expr: 24 * 3600}

      # Each measured series gets the first threshold that fits it.
      - record: inquest:limit
        expr: |
          0 * inquest:measure + on (measure, message_type, tier, topology) group_left inquest:threshold{message_type!="", tier!="", topology!=""}
          or 0 * inquest:measure + on (measure, message_type, tier) group_left inquest:threshold{message_type!="", tier!="", topology=""}
          or 0 * inquest:measure + on (measure, message_type, topology) group_left inquest:threshold{message_type!="", tier="", topology!=""}
          or 0 * inquest:measure + on (measure, message_type) group_left inquest:threshold{message_type!="", tier="", topology=""}
          or 0 * inquest:measure + on (measure, tier, topology) group_left inquest:threshold{message_type="", tier!="", topology!=""}
          or 0 * inquest:measure + on (measure, tier) group_left inquest:threshold{message_type="", tier!="", topology=""}
          or 0 * inquest:measure + on (measure, topology) group_left inquest:threshold{message_type="", tier="", topology!=""}
          or 0 * inquest:measure + on (measure) group_left inquest:threshold{message_type="", tier="", topology=""}
          or 0 * inquest:measure + on (measure) group_left inquest:default

      # Cases. `keep_firing_for` carries an alert across a change of controller.
      - alert: InquestArrivalSpike
        expr: |
          inquest:measure{measure="arrivals_per_minute"} > inquest:limit
          unless on (topology, message_type, tier, owner)
            sum by (topology, message_type, tier, owner) (rate(inquest_cases_opened_total[5m]))
              < 3 * sum by (topology, message_type, tier, owner) (rate(inquest_cases_opened_total[1h] offset 5m))
        for: 1m
        labels: &critical
          severity: critical
          # The cases' owner, or else the topology's team, or else `platform`.
          team: &team >-
            {{ if and $labels.owner (ne $labels.owner "other") }}{{ $labels.owner }}
            {{- else }}{{ with printf "inquest:team{topology=%q}" $labels.topology | query }}{{ first . | label "team" }}
            {{- else }}platform{{ end }}{{ end }}
        annotations:
          summary: "{{ $labels.topology }}: {{ humanize $value }} cases are opening a minute"
          runbook_url: docs/alerts.md#inquestarrivalspike

      - alert: InquestBacklogDeep
        expr: inquest:measure{measure="unresolved_cases"} > inquest:limit
        for: 5m
        keep_firing_for: 2m
        labels: &warning {severity: warning, team: *team}
        annotations:
          summary: "{{ $labels.topology }}: {{ humanize $value }} cases are unresolved"
          runbook_url: docs/alerts.md#inquestbacklogdeep

      - alert: InquestCaseUntouched
        expr: inquest:measure{measure="untouched_seconds"} > inquest:limit
        keep_firing_for: 2m
        labels: *critical
        annotations:
          summary: "{{ $labels.topology }}: nobody has picked up a case in {{ humanizeDuration $value }}"
          runbook_url: docs/alerts.md#inquestcaseuntouched

      - alert: InquestObjectiveMissed
        expr: inquest:measure{measure="overdue_cases"} > inquest:limit
        keep_firing_for: 2m
        labels: *critical
        annotations:
          summary: "{{ $labels.topology }}: {{ humanize $value }} cases are past a deadline"
          runbook_url: docs/alerts.md#inquestobjectivemissed

      - alert: InquestCasesUnowned
        expr: inquest:measure{measure="unowned_cases"} > inquest:limit
        for: 10m
        keep_firing_for: 2m
        labels: *warning
        annotations:
          summary: "{{ $labels.topology }}: {{ humanize $value }} cases have no owner"
          runbook_url: docs/alerts.md#inquestcasesunowned

      - alert: InquestRepeatFailures
        expr: inquest:measure{measure="repeat_failures"} > inquest:limit
        labels: *warning
        annotations:
          summary: '{{ $labels.topology }}: about {{ printf "%.0f" $value }} cases failed again in 15 minutes'
          runbook_url: docs/alerts.md#inquestrepeatfailures

      # Delivery.
      - alert: InquestDeliveryPaused
        expr: sum by (topology, reason) (inquest_delivery_paused{reason!="operator"}) > 0
        for: 5m
        keep_firing_for: 2m
        labels: *critical
        annotations:
          summary: "{{ $labels.topology }}: {{ $value }} partitions are paused ({{ $labels.reason }})"
          runbook_url: docs/alerts.md#inquestdeliverypaused

      - alert: InquestPauseForgotten
        expr: sum by (topology) (inquest_delivery_paused{reason="operator"}) > 0
        for: 1h
        keep_firing_for: 2m
        labels: *warning
        annotations:
          summary: "{{ $labels.topology }}: an operator's pause has lasted over an hour"
          runbook_url: docs/alerts.md#inquestpauseforgotten

      - alert: InquestDeliveryStuck
        expr: |
          inquest:measure{measure="stalled_seconds"} > inquest:limit
          unless on (topology) inquest_delivery_paused > 0
        for: 1m
        labels: *critical
        annotations:
          summary: "{{ $labels.topology }}: a partition of {{ $labels.topic }} has not moved in {{ humanizeDuration $value }}"
          runbook_url: docs/alerts.md#inquestdeliverystuck

      - alert: InquestSourceExpiring
        expr: inquest:measure{measure="unread_seconds_left"} < inquest:limit
        for: 2m
        keep_firing_for: 2m
        labels: *critical
        annotations:
          summary: "{{ $labels.topology }}: unread records of {{ $labels.topic }} expire in {{ humanizeDuration $value }}"
          runbook_url: docs/alerts.md#inquestsourceexpiring

      - alert: InquestImportExpiring
        expr: inquest:measure{measure="unimported_seconds_left"} < inquest:limit
        for: 5m
        keep_firing_for: 2m
        labels: *critical
        annotations:
          summary: "{{ $labels.topology }}: unimported dead letters of {{ $labels.topic }} expire in {{ humanizeDuration $value }}"
          runbook_url: docs/alerts.md#inquestimportexpiring

      # Recovery.
      - alert: InquestPlanStopped
        expr: max by (topology, plan) (inquest_plan_paused) == 1
        for: 10m
        keep_firing_for: 2m
        labels: *warning
        annotations:
          summary: "{{ $labels.topology }}: the plan {{ $labels.plan }} is paused"
          runbook_url: docs/alerts.md#inquestplanstopped

      - alert: InquestDrainsStopped
        expr: max by (topology) (inquest_drains_stopped) == 1
        for: 10m
        keep_firing_for: 2m
        labels: *warning
        annotations:
          summary: "{{ $labels.topology }}: drains and policies are stopped"
          runbook_url: docs/alerts.md#inquestdrainsstopped

      - alert: InquestDrainsBehind
        expr: max by (topology) (inquest_drains_behind) > 0
        for: 10m
        keep_firing_for: 2m
        labels: *warning
        annotations:
          summary: "{{ $labels.topology }}: {{ humanize $value }} keys are held faster than they drain"
          runbook_url: docs/alerts.md#inquestdrainsbehind

      # Inquest itself. Series go with their pods, so a topology is remembered for a day, or for good if it has a team.
      - alert: InquestNoController
        expr: |
          group by (topology) (last_over_time(inquest:role_active:max[1d]) or inquest:team)
          unless on (topology) inquest:role_active:max{role="controller"} == 1
        for: 3m
        labels: *critical
        annotations:
          summary: "{{ $labels.topology }}: no controller is active, so no case opens and no case alert can fire"
          runbook_url: docs/alerts.md#inquestnocontroller

      - alert: InquestRoleMissing
        expr: |
          max_over_time(inquest:role_active:max{role=~"consumer|redrive"}[1d]) == 1
          unless inquest:role_active:max == 1
        for: 5m
        labels: *critical
        annotations:
          summary: "{{ $labels.topology }}: nothing does the work of the {{ $labels.role }} role"
          runbook_url: docs/alerts.md#inquestrolemissing

      - alert: InquestTopicDrift
        expr: max by (topology, topic) (inquest_topic_drift) == 1
        for: 5m
        keep_firing_for: 2m
        labels: *critical
        annotations:
          summary: "{{ $labels.topology }}: the settings of {{ $labels.topic }} have drifted"
          runbook_url: docs/alerts.md#inquesttopicdrift

      - alert: InquestSourceGrew
        expr: |
          max by (topology, topic) (inquest_source_partitions)
            > min by (topology, topic) (min_over_time(inquest_source_partitions[1h]))
        labels: *warning
        annotations:
          summary: "{{ $labels.topology }}: {{ $labels.topic }} has grown to {{ $value }} partitions, so keys have moved"
          runbook_url: docs/alerts.md#inquestsourcegrew

      # `increase` misses a counter that is first scraped above 0.
      - alert: InquestCommandsRejected
        expr: |
          group by (topology) (
            increase(inquest_commands_total{status="rejected"}[15m]) > 0
            or inquest_commands_total{status="rejected"} > 0 unless inquest_commands_total offset 15m
          )
        labels: *warning
        annotations:
          summary: "{{ $labels.topology }}: a command was rejected for its signature"
          runbook_url: docs/alerts.md#inquestcommandsrejected
