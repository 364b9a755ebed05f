# Prometheus rules. A cluster is the nodes that share the labels namespace and job.
groups:
  - name: soe
    rules:
      # A cluster that is gone leaves no series, so it is known by those of the last day.
      - alert: SOEDown
        expr: max by (namespace, job) (max_over_time(soe_build_info[1d])) unless on (namespace, job) soe_build_info
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus reaches no node of this SOE cluster.
          description: Check the nodes, and that the NetworkPolicy lets Prometheus reach port 7480. If the cluster was retired, silence this for a day.
      - alert: SOENotScraped
        expr: absent_over_time(soe_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus has reached no SOE node of any cluster in the last day.
          description: Check the nodes, the scrape configuration, and that the NetworkPolicy lets Prometheus reach port 7480.
      - alert: SOENoLeader
        expr: max by (namespace, job) (soe_raft_leader) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: SOE has no leader, so no client can log in.
          description: Start the missing nodes. If their disks are gone, see "The quorum is lost" in docs/operations.md.
      - alert: SOESeveralLeaders
        expr: sum by (namespace, job) (soe_raft_leader) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The nodes form {{ $value }} clusters, each with a leader and a state of its own."
          description: '"soe status" with every node in --seeds lists them. See "Two leaders" in docs/operations.md.'
      - alert: SOEVoterDown
        expr: max by (namespace, job) (soe_raft_voters - soe_raft_voters_alive) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Voters that are down and still count toward the quorum: {{ $value }}."
          description: '"soe status" names them. Start them, or remove them with "soe node remove".'
      - alert: SOENodeNotReady
        expr: soe_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not help to make a quorum."
          description: Its /readyz and its log say why. Stop no other node until it is ready.
      - alert: SOEFrequentElections
        expr: max by (namespace, job) (changes(soe_raft_term[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: The leader keeps changing.
          description: Look for a slow disk, a throttled CPU or packet loss between the nodes.
      - alert: SOEDiskFailing
        expr: soe_raft_store_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its disk."
          description: Free some space or grow the volume. The node catches up without a restart.
      - alert: SOEMemoryPressure
        expr: max_over_time(soe_memory_pressure[5m]) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses work for lack of memory."
          description: '"soe app list" shows whose calls are queued. Add providers, or raise GOMEMLIMIT and the memory limit.'
      - alert: SOECallsFailing
        expr: |
          sum by (namespace, job) (rate(soe_call_errors_total{code!="provider"}[5m]))
            / sum by (namespace, job) (rate(soe_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls fail in the router."
          description: The dashboard shows the codes and the apps.
      - alert: SOECallsQueued
        expr: sum by (namespace, job, app) (soe_app_calls_queued) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.app }} wait for a provider."
          description: Start more instances of it, or widen their windows.
      - alert: SOEMailboxBacklog
        expr: max by (namespace, job, app) (soe_mailbox_waiting) >= 20000 or max by (namespace, job, app) (soe_mailbox_oldest_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The mailbox of {{ $labels.app }} has 20,000 messages, or one that has waited an hour."
          description: Start its providers, or more of them.
      - alert: SOEMailboxFull
        expr: sum by (namespace, job, app) (rate(soe_mailbox_refused_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The mailbox of {{ $labels.app }} refuses messages."
          description: Start its providers, or raise its limits. See docs/reference/mailboxes.md.
      - alert: SOEMessagesParked
        expr: max by (namespace, job, app) (soe_mailbox_parked) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Messages to {{ $labels.app }} kept failing, and are parked."
          description: '"soe mailbox peek" shows them. Then retry or purge them. With hold_key, the later messages with their keys wait until then.'
      - alert: SOEInstanceSetAside
        expr: max by (namespace, job, app) (soe_instance_set_aside) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An instance of {{ $labels.app }} fails far more than its peers, and gets only trial calls."
          description: '"soe app show" says which, and "soe calls --failed" why. Repair it or stop it.'
      - alert: SOEConnectionsRefused
        expr: rate(soe_connections_refused_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses connections over a limit."
          description: Its log names the limit.
      - alert: SOEWrongKeys
        expr: sum by (namespace, job) (rate(soe_logins_total{result="bad_credentials"}[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Logins keep failing for a wrong key.
          description: A program has an old key, or someone is guessing. The debug log has the addresses.
      - alert: SOECertificateExpiring
        expr: soe_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires in under 14 days."
          description: Replace the files. The node loads them without a restart.
  # These need the dispatchers to be scraped, at their --metrics-listen.
  - name: soe-dispatch
    rules:
      - alert: SOEDispatcherPaused
        expr: soe_dispatcher_paused == 1 or soe_dispatcher_connected == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The dispatcher {{ $labels.instance }} does not read its queue."
          description: Its log says whether a mailbox is full or the cluster is out of reach. The queue keeps its messages only for its retention.
      - alert: SOEDispatcherBufferFilling
        expr: |
          soe_dispatcher_buffer_limit_messages > 0 and soe_dispatcher_buffer_limit_bytes > 0 and (
            soe_dispatcher_buffer_messages > soe_dispatcher_buffer_limit_messages / 2
              or soe_dispatcher_buffer_bytes > soe_dispatcher_buffer_limit_bytes / 2)
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The buffer of the dispatcher {{ $labels.instance }} is over half full. When it is full, all its apps wait."
          description: soe_dispatcher_app_waiting names the app whose mailbox is full. Start its providers, or raise its limits.
      - alert: SOEDispatcherSourceFailing
        expr: soe_dispatcher_source_failing == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The dispatcher {{ $labels.instance }} cannot read its queue, or commit to it."
          description: Its log and the console have the error.
      - alert: SOEDispatcherInvalidMessages
        expr: increase(soe_dispatcher_invalid_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The dispatcher {{ $labels.instance }} has set messages aside."
          description: They are in invalid.jsonl in its --state-dir, each with the reason.
      - alert: SOEDispatcherScriptRefused
        expr: soe_dispatcher_script_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The dispatcher {{ $labels.instance }} still runs its old script."
          description: Its log says what is wrong with the new one. Correct that before the dispatcher restarts.
