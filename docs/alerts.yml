# Example alert rules for Prometheus. They are for one cluster, scraped under the job names in production.md.
groups:
  - name: apportion-master
    rules:
      - alert: ApportionNoLeader
        expr: absent(apportion_master_leading == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No master leads. Tasks keep running, and nothing new starts. Look at the masters and at etcd.

      - alert: ApportionMasterDown
        expr: up{job="apportion-master"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The master {{ $labels.instance }} does not answer.

      - alert: ApportionLeaderKeepsChanging
        expr: sum(increase(apportion_master_terms_total[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: The lead keeps changing hands. Look at etcd and at the network.

      - alert: ApportionStoreFailing
        expr: apportion_store_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The master {{ $labels.instance }} cannot save, and refuses changes. `apportion status` says why.

      - alert: ApportionStoreFilling
        expr: apportion_store_used_bytes / apportion_store_capacity_bytes > 0.6
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The store of {{ $labels.instance }} is filling up, and refuses new jobs from 80%. See `apportion status`.

      - alert: ApportionStoreSlow
        expr: histogram_quantile(0.99, rate(apportion_store_write_duration_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Writes on {{ $labels.instance }} take {{ $value | humanizeDuration }}, and every launch waits for one.

      - alert: ApportionRoundsSlow
        expr: histogram_quantile(0.99, rate(apportion_round_duration_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Rounds take {{ $value | humanizeDuration }}. `apportion policy list` shows each policy's part.

      - alert: ApportionPolicyFailing
        expr: increase(apportion_policy_faults_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.kind }} has failed. `apportion policy list` says how.

      - alert: ApportionPolicyQuarantined
        expr: apportion_policy_quarantined == 1
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.kind }} kept failing, and another has taken over. Any swap of it ends this alert.

      - alert: ApportionNobodyServed
        expr: apportion_policy_stalled == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The policies serve nobody, although work fits. Consider `apportion policy rollback`.

      - alert: ApportionAgentsMissing
        expr: >-
          sum(apportion_agents{state=~"active|unreachable", connected="false"})
          / sum(apportion_agents{state=~"active|unreachable"}) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the agents are away. `apportion agents` lists them."

      - alert: ApportionAgentUnhealthy
        expr: apportion_agents{state="unhealthy", connected="true"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} agents cannot start tasks. `apportion agents` says why."

      - alert: ApportionGuaranteeUnmet
        expr: apportion_role_resource_owed > 0 and apportion_role_resource_waiting > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The role {{ $labels.role }} waits for {{ $labels.resource }} that it is guaranteed. Ask `apportion explain`.

      - alert: ApportionMetricsOmitted
        expr: apportion_omitted_label_values{job="apportion-master"} > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} values of the label {{ $labels.label }} have no series, so no rule watches them."

  - name: apportion-agent
    rules:
      - alert: ApportionAgentDisconnected
        expr: apportion_agent_connected == 0 and on () apportion_master_leading == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent {{ $labels.instance }} is not registered, although a master leads.

      - alert: ApportionLaunchesFailing
        expr: increase(apportion_agent_launch_failures_total[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: Tasks fail to start on {{ $labels.instance }}. Its log says why.

      - alert: ApportionUpdatesUnacknowledged
        expr: min_over_time(apportion_agent_unacknowledged_updates[15m]) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Task updates pile up on {{ $labels.instance }}. A framework may have stopped acknowledging them.

      - alert: ApportionSandboxDiskFull
        expr: apportion_agent_sandbox_disk_available_bytes / apportion_agent_sandbox_disk_size_bytes < 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Only {{ $value | humanizePercentage }} of the sandboxes' disk is free on {{ $labels.instance }}.
