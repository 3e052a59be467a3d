# Each rule tells apps apart by the label `app`. A rule about a partition drops the worker's labels, so that its
# alert goes on when the partition moves, and two workers that both report the partition count once.
groups:
  - name: stateflows-partitions
    rules:
      # A partition that stops anew each minute is running for a moment in between.
      - alert: StateflowsPartitionStopped
        expr: |
          max by (app, partition) (max_over_time(stateflows_partition_state{state="stopped"}[5m])) == 1
          unless min by (app, partition) (min_over_time(stateflows_partition_state{state="running"}[1m])) == 1
        labels:
          severity: critical
        annotations:
          summary: "Partition {{ $labels.partition }} of {{ $labels.app }} is stopped. Its worker's /readyz has the cause."
          runbook_url: docs/runbook.md#stateflowspartitionstopped
      - alert: StateflowsPartitionUnowned
        expr: |
          max by (app) (max_over_time(stateflows_partitions[1h]))
          - (
            count by (app) (max by (app, partition) (stateflows_partition_state))
            or 0 * max by (app) (max_over_time(stateflows_partitions[1h]))
          ) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "No worker reports {{ $value }} of the partitions of {{ $labels.app }}."
          runbook_url: docs/runbook.md#stateflowspartitionunowned
      - alert: StateflowsRestoreSlow
        expr: min by (app, partition) (stateflows_partition_state{state="restoring"}) == 1
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "Partition {{ $labels.partition }} of {{ $labels.app }} has been restoring for 10 minutes."
          runbook_url: docs/runbook.md#stateflowsrestoreslow
      - alert: StateflowsPartitionsFailing
        expr: sum by (app, cause) (increase(stateflows_partition_failures_total{cause=~"log|cache"}[3m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Workers of {{ $labels.app }} keep losing partitions to failures of the {{ $labels.cause }}."
          runbook_url: docs/runbook.md#stateflowspartitionsfailing
      - alert: StateflowsFencedOften
        expr: sum by (app) (increase(stateflows_partition_failures_total{cause="fenced"}[10m])) > 0
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: "Workers of {{ $labels.app }} have been fenced again and again for 20 minutes."
          runbook_url: docs/runbook.md#stateflowsfencedoften
      - alert: StateflowsLagHigh
        expr: sum by (app, partition) (max by (app, partition, input) (max_over_time(stateflows_partition_lag[1m]))) > 10000
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Partition {{ $labels.partition }} of {{ $labels.app }} is {{ $value | humanize }} offsets behind."
          runbook_url: docs/runbook.md#stateflowslaghigh
      - alert: StateflowsCommitsSlow
        expr: histogram_quantile(0.99, sum by (app, le) (rate(stateflows_commit_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The slowest 1% of the commits of {{ $labels.app }} take {{ $value | humanizeDuration }}."
          runbook_url: docs/runbook.md#stateflowscommitsslow
      - alert: StateflowsTimersOverdue
        expr: max by (app, partition) (max_over_time(stateflows_timers_overdue_seconds[1m])) > 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Timers of partition {{ $labels.partition }} of {{ $labels.app }} are {{ $value | humanizeDuration }} late."
          runbook_url: docs/runbook.md#stateflowstimersoverdue

  - name: stateflows-instances
    rules:
      # The second part finds what a new worker wrote before its first scrape.
      - alert: StateflowsDeadLetters
        expr: |
          sum by (app, behavior) (
            increase(stateflows_dead_letters_total[10m]) > 0
            or (stateflows_dead_letters_total > 0 and ignoring (behavior, status) time() - process_start_time_seconds < 600)
          )
        labels:
          severity: warning
        annotations:
          summary: "Events for {{ $labels.behavior }} of {{ $labels.app }} have become dead letters."
          runbook_url: docs/runbook.md#stateflowsdeadletters
      - alert: StateflowsInstancesHeld
        expr: sum by (app) (max by (app, partition) (max_over_time(stateflows_instances_held[1m]))) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} instances of {{ $labels.app }} are held behind a failed event."
          runbook_url: docs/runbook.md#stateflowsinstancesheld
      - alert: StateflowsInstancesWaiting
        expr: sum by (app) (max by (app, partition) (max_over_time(stateflows_instances_waiting[1m]))) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} instances of {{ $labels.app }} wait for code or a schema."
          runbook_url: docs/runbook.md#stateflowsinstanceswaiting
      - alert: StateflowsOverloaded
        expr: sum by (app, resource) (rate(stateflows_executions_rejected_total{reason!="shutdown"}[3m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The resource {{ $labels.resource }} of {{ $labels.app }} keeps turning senders away."
          runbook_url: docs/runbook.md#stateflowsoverloaded

  - name: stateflows-services
    rules:
      - alert: StateflowsLoopBlocked
        expr: max by (app, role, instance) (max_over_time(stateflows_loop_blocked_seconds[5m])) > 10
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.role }} {{ $labels.instance }} of {{ $labels.app }} was blocked for {{ $value | humanizeDuration }}."
          runbook_url: docs/runbook.md#stateflowsloopblocked
      # Kubernetes does not see these, since the container lives on.
      - alert: StateflowsProcessRestarts
        expr: sum by (app, instance) (increase(stateflows_process_restarts_total[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "A process of the worker {{ $labels.instance }} of {{ $labels.app }} has died and been started again."
          runbook_url: docs/runbook.md#stateflowsprocessrestarts
      - alert: StateflowsUnreachable
        expr: min by (app, dependency) (stateflows_reachable) == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "A service of {{ $labels.app }} cannot reach {{ $labels.dependency }}."
          runbook_url: docs/runbook.md#stateflowsunreachable
      - alert: StateflowsNotReady
        expr: min by (app, role, instance) (stateflows_ready) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.role }} {{ $labels.instance }} of {{ $labels.app }} has not been ready for 10 minutes."
          runbook_url: docs/runbook.md#stateflowsnotready
      - alert: StateflowsServiceGone
        expr: |
          max by (app, role) (max_over_time(stateflows_build_info[1h]))
          unless max by (app, role) (stateflows_build_info)
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "No {{ $labels.role }} of {{ $labels.app }} answers any more."
          runbook_url: docs/runbook.md#stateflowsservicegone
      - alert: StateflowsProjectorBehind
        expr: max by (app, partition) (max_over_time(stateflows_projector_lag[1m])) > 10000
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The read model of {{ $labels.app }} is {{ $value | humanize }} offsets behind on partition {{ $labels.partition }}."
          runbook_url: docs/runbook.md#stateflowsprojectorbehind
      - alert: StateflowsProjectorStopped
        expr: |
          max by (app, partition) (stateflows_projector_stopped) == 1
          or max by (app, projection) (stateflows_projection_stopped) == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "A partition or a projection of the read model of {{ $labels.app }} is stopped. The projector's /readyz has the cause."
          runbook_url: docs/runbook.md#stateflowsprojectorstopped
      - alert: StateflowsGatewayErrors
        expr: |
          sum by (app) (rate(stateflows_gateway_responses_total{class="5xx"}[5m]))
          / sum by (app) (rate(stateflows_gateway_responses_total[5m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The gateway of {{ $labels.app }} fails {{ $value | humanizePercentage }} of its requests."
          runbook_url: docs/runbook.md#stateflowsgatewayerrors
