# For `promtool test rules tests/alerts/rules.yml`: no example alert fires on a sound cluster, and each on its trouble.
rule_files: [../../docs/alerts.yml]
tests:
  - name: a sound cluster
    interval: 1m
    input_series:
      - {series: 'up{job="apportion-master"}', values: 1x70}
      - {series: 'apportion_master_leading{instance="m1"}', values: 1x70}
      - {series: 'apportion_master_leading{instance="m2"}', values: 0x70}
      - {series: apportion_master_terms_total, values: 0x50 1x20}
      - {series: apportion_store_writable, values: 1x70}
      - {series: apportion_store_used_bytes, values: 50x70}
      - {series: apportion_store_capacity_bytes, values: 100x70}
      - {series: 'apportion_store_write_duration_seconds_bucket{le="0.01"}', values: 0+9x70}
      - {series: 'apportion_store_write_duration_seconds_bucket{le="+Inf"}', values: 0+9x70}
      - {series: 'apportion_round_duration_seconds_bucket{le="0.01"}', values: 0x70}
      - {series: 'apportion_round_duration_seconds_bucket{le="+Inf"}', values: 0x70}
      - {series: 'apportion_policy_faults_total{kind="placer"}', values: 0x5 1x65}
      - {series: 'apportion_policy_quarantined{kind="placer"}', values: 0x70}
      - {series: apportion_policy_stalled, values: 0x70}
      - {series: 'apportion_agents{state="active", connected="true"}', values: 20x70}
      - {series: 'apportion_agents{state="active", connected="false"}', values: 1x70}
      - {series: 'apportion_agents{state="drained", connected="false"}', values: 9x70}
      - {series: 'apportion_role_resource_owed{role="idle", resource="cpus"}', values: 4x70}
      - {series: 'apportion_role_resource_waiting{role="idle", resource="cpus"}', values: 0x70}
      - {series: 'apportion_role_resource_owed{role="busy", resource="cpus"}', values: 0x70}
      - {series: 'apportion_role_resource_waiting{role="busy", resource="cpus"}', values: 4x70}
      - {series: 'apportion_omitted_label_values{job="apportion-master", label="role"}', values: 0x70}
      - {series: apportion_agent_connected, values: 1x70}
      - {series: apportion_agent_launch_failures_total, values: 0x60 3x10}
      - {series: apportion_agent_unacknowledged_updates, values: 0x60 500x10}
      - {series: apportion_agent_sandbox_disk_available_bytes, values: 9x70}
      - {series: apportion_agent_sandbox_disk_size_bytes, values: 100x70}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 70m, exp_samples: []}

  - name: a cluster in every kind of trouble
    interval: 1m
    input_series:
      - {series: 'up{job="apportion-master"}', values: 0x70}
      - {series: 'apportion_master_leading{instance="m1"}', values: 1x70}
      - {series: apportion_master_terms_total, values: 0+1x70}
      - {series: apportion_store_writable, values: 0x70}
      - {series: apportion_store_used_bytes, values: 65x70}
      - {series: apportion_store_capacity_bytes, values: 100x70}
      - {series: 'apportion_store_write_duration_seconds_bucket{le="2.5"}', values: 0+9x70}
      - {series: 'apportion_store_write_duration_seconds_bucket{le="+Inf"}', values: 0+9x70}
      - {series: 'apportion_round_duration_seconds_bucket{le="2.5"}', values: 0+9x70}
      - {series: 'apportion_round_duration_seconds_bucket{le="+Inf"}', values: 0+9x70}
      - {series: 'apportion_policy_faults_total{kind="placer"}', values: 0x65 1x5}
      - {series: 'apportion_policy_quarantined{kind="placer"}', values: 1x70}
      - {series: apportion_policy_stalled, values: 1x70}
      - {series: 'apportion_agents{state="active", connected="true"}', values: 20x70}
      - {series: 'apportion_agents{state="unreachable", connected="false"}', values: 3x70}
      - {series: 'apportion_role_resource_owed{role="r", resource="cpus"}', values: 4x70}
      - {series: 'apportion_role_resource_waiting{role="r", resource="cpus"}', values: 1x70}
      - {series: 'apportion_omitted_label_values{job="apportion-master", label="role"}', values: 5x70}
      - {series: apportion_agent_connected, values: 0x70}
      - {series: apportion_agent_launch_failures_total, values: 0+1x70}
      - {series: apportion_agent_unacknowledged_updates, values: 500x70}
      - {series: apportion_agent_sandbox_disk_available_bytes, values: 4x70}
      - {series: apportion_agent_sandbox_disk_size_bytes, values: 100x70}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing", alertname!="ApportionNoLeader"}))
        eval_time: 70m
        exp_samples: [{labels: "{}", value: 16}]
    alert_rule_test:
      - alertname: ApportionGuaranteeUnmet
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, role: r, resource: cpus}
            exp_annotations: {summary: The role r waits for cpus that it is guaranteed. Ask `apportion explain`.}

  - name: with no leader, the agents are not blamed
    interval: 1m
    input_series:
      - {series: 'apportion_master_leading{instance="m1"}', values: 0x10}
      - {series: apportion_agent_connected, values: 0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="ApportionNoLeader"}', value: 1}]
