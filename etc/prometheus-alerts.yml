# Alert rules for the output of `plaitfs metrics`. Name this file under rule_files in prometheus.yml.
groups:
  - name: plaitfs
    rules:
      - alert: PlaitfsRailDown
        expr: plaitfs_path_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.path }} of {{ $labels.mount }} on {{ $labels.instance }} is down"
          description: "plaitfs status gives the reason, and plaitfs doctor the cure."

      - alert: PlaitfsFellBackToTcp
        expr: plaitfs_rdma_in_use == 0 and max_over_time(plaitfs_rdma_in_use[7d]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mount }} on {{ $labels.instance }} had RDMA, and has none now"
          description: "plaitfs status gives the reason, and plaitfs doctor the cure."

      - alert: PlaitfsMountUnusable
        expr: plaitfs_usable == 0 or max without (path, transport) (plaitfs_path_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.mount }} on {{ $labels.instance }} cannot use {{ $labels.source }}"
          description: "Programs that use it are waiting or failing. See plaitfs status."

      - alert: PlaitfsDiskNearlyFull
        expr: >-
          plaitfsd_export_available_bytes / plaitfsd_export_size_bytes < 0.05
          or plaitfsd_export_available_files / plaitfsd_export_files < 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.export }} on {{ $labels.instance }} has under 5% of its room left"
          description: "Either bytes or inodes are running out. plaitfs top --server shows who writes."
