# Prometheus alert rules for a service that uses lamina. docs/operating.md explains the metrics.
groups:
  - name: lamina
    rules:
      - alert: LaminaValuesDiffer
        expr: sum by (lamina_service, lamina_entity) (increase(lamina_verifications_total{lamina_result="different"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.lamina_entity }} differed from its source"
          description: A write was not invalidated. The log and the status page name the field.

      - alert: LaminaFeedBehind
        expr: max by (lamina_service, lamina_feed) (lamina_feed_lag_seconds) > 10
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The database feed {{ $labels.lamina_feed }} is behind"
          description: Committed changes are not invalidated yet. Check the database, its replicas and the backend.

      - alert: LaminaFeedFailing
        expr: max by (lamina_service, lamina_feed) (lamina_feed_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The database feed {{ $labels.lamina_feed }} is failing"
          description: A server is out of reach, a replica is far behind, a trigger is missing, or caches with no backend share a Name. The log says what to run.

      - alert: LaminaResultsUnverified
        expr: >
          sum by (lamina_service, lamina_entity) (rate(lamina_not_stored_total{lamina_cause="unverified"}[10m]))
          > 0.1 * sum by (lamina_service, lamina_entity) (rate(lamina_reads_total[10m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the reads of {{ $labels.lamina_entity }} give a result that is unverified"
          description: Such a result is not stored. Name its tags in Spec.Tags, and look for inner reads that are cancelled or use another cache.

      - alert: LaminaEntityCannotBeCached
        expr: >
          sum by (lamina_service, lamina_entity, lamina_cause) (rate(lamina_not_stored_total{
          lamina_cause=~"undeclared_dimension|too_large|too_many_dependencies|rejected|unencodable|changed_by_codec"}[10m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Results of {{ $labels.lamina_entity }} are not stored: {{ $labels.lamina_cause }}"
          description: A mistake in the code makes each such read a load.

      - alert: LaminaInvalidationsStuck
        expr: lamina_queue_length > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "An instance of {{ $labels.lamina_service }} cannot deliver its invalidations"
          description: Other instances may serve what it has invalidated, and the queue dies with the process.

      - alert: LaminaBackendDown
        expr: lamina_breaker_open == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The backend of {{ $labels.lamina_service }}, or one of its nodes, is down"
          description: The source is taking the load.

      - alert: LaminaFailoverDroppedEverything
        expr: sum by (lamina_service) (increase(lamina_backend_failovers_total{lamina_outcome="dropped"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "The cache of {{ $labels.lamina_service }} was emptied after a failover or a restart"
          description: The backend may have lost invalidations. Check the lag of its replicas, and turn persistence off.
