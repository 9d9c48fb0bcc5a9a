# Prometheus alert rules for a service that uses lamina. Each instance judges the conditions itself, as it does for the
# banner of its status page. To write this file anew, run "go test ./internal/metrics -run Alerts -update".
groups:
  - name: lamina
    rules:
      - alert: LaminaBackendDown
        expr: max by (lamina_service, lamina_entity, lamina_feed) (lamina_problem{lamina_condition="BackendDown"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.lamina_service }}: The backend, or one of its nodes, is down"
          description: "Reads of its keys go to the source. Check the server and the network."

      - alert: LaminaBackendRefusing
        expr: max by (lamina_service, lamina_entity, lamina_feed) (lamina_problem{lamina_condition="BackendRefusing"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.lamina_service }}: The backend is full, or refuses commands"
          description: "Results are not shared between instances. If it is full, give it memory or an eviction policy. If not, check its ACL and its log."

      - alert: LaminaInvalidationsStuck
        expr: max by (lamina_service, lamina_entity, lamina_feed) (lamina_problem{lamina_condition="InvalidationsStuck"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.lamina_service }}: An instance cannot deliver its invalidations"
          description: "Other instances may still serve what they name, and the queue dies with the process."

      - alert: LaminaLoadsFailing
        expr: max by (lamina_service, lamina_entity, lamina_feed) (lamina_problem{lamina_condition="LoadsFailing"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.lamina_service }} {{ $labels.lamina_entity }}: A quarter of the loads fail, or more"
          description: "Check the source. If a record merely does not exist, have its loader return cache.ErrNotFound."

      - alert: LaminaFeedBehind
        expr: max by (lamina_service, lamina_entity, lamina_feed) (lamina_problem{lamina_condition="FeedBehind"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.lamina_service }} {{ $labels.lamina_feed }}: A database watcher is behind"
          description: "Committed changes are not invalidated yet. Check the database, its replicas and the backend."

      - alert: LaminaFeedFailing
        expr: max by (lamina_service, lamina_entity, lamina_feed) (lamina_problem{lamina_condition="FeedFailing"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.lamina_service }} {{ $labels.lamina_feed }}: A database watcher is failing"
          description: "What depends on the database may not be served. The log says why."

      - alert: LaminaBackendSlow
        expr: max by (lamina_service, lamina_entity, lamina_feed) (lamina_problem{lamina_condition="BackendSlow"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.lamina_service }}: The backend is slow"
          description: "Reads wait for it, or go to the source. Check its load, its slow log and the network."

      - alert: LaminaBackendRecovering
        expr: max by (lamina_service, lamina_entity, lamina_feed) (lamina_problem{lamina_condition="BackendRecovering"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.lamina_service }}: A node of the backend has failed over"
          description: "Reads of its keys go to the source until invalidations have been sent again."

      - alert: LaminaValuesDiffer
        expr: max by (lamina_service, lamina_entity, lamina_feed) (lamina_problem{lamina_condition="ValuesDiffer"}) == 1
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.lamina_service }} {{ $labels.lamina_entity }}: A cached value differed from its source"
          description: "An invalidation may be missing. The log names the field."

      - alert: LaminaEntityCannotBeCached
        expr: max by (lamina_service, lamina_entity, lamina_feed) (lamina_problem{lamina_condition="EntityCannotBeCached"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.lamina_service }} {{ $labels.lamina_entity }}: A guard or a mistake keeps results from being stored"
          description: "The status page has the change that helps."

      - alert: LaminaResultsUnverified
        expr: max by (lamina_service, lamina_entity, lamina_feed) (lamina_problem{lamina_condition="ResultsUnverified"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.lamina_service }} {{ $labels.lamina_entity }}: Over a tenth of the reads give a result that is unverified"
          description: "Name its tags in Spec.Tags, and look for inner reads that are cancelled or use another cache."

      - alert: LaminaEntriesEvicted
        expr: max by (lamina_service, lamina_entity, lamina_feed) (lamina_problem{lamina_condition="EntriesEvicted"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.lamina_service }} {{ $labels.lamina_entity }}: Over a quarter of the reads miss an entry that was evicted"
          description: "Raise LocalBytes, or the backend's memory."

      - alert: LaminaFailoverDroppedEverything
        expr: max by (lamina_service, lamina_entity, lamina_feed) (lamina_problem{lamina_condition="FailoverDroppedEverything"}) == 1
        for: 0m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.lamina_service }}: The cache was emptied after a failover or a restart"
          description: "The cache fills again by itself. If the log says that the backend started from a snapshot, turn persistence off; if it names a replica, check the replicas' lag."

      - alert: LaminaBackendFailedOver
        expr: max by (lamina_service, lamina_entity, lamina_feed) (lamina_problem{lamina_condition="BackendFailedOver"}) == 1
        for: 0m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.lamina_service }}: The backend failed over"
          description: "Recent invalidations were sent again, and no entry was dropped."

      - alert: LaminaHardlyHits
        expr: max by (lamina_service, lamina_entity, lamina_feed) (lamina_problem{lamina_condition="HardlyHits"}) == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.lamina_service }} {{ $labels.lamina_entity }}: Four in five reads of an entity, a route or a statement miss, or more"
          description: "The status page has the cause, and the change that helps."

      - alert: LaminaModeNotOn
        expr: max by (lamina_service, lamina_entity, lamina_feed) (lamina_problem{lamina_condition="ModeNotOn"}) == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.lamina_service }} {{ $labels.lamina_entity }}: An entity is off or in shadow mode, or reads one that is"
          description: "Those reads go to the source."

      - alert: LaminaEntityUnwatched
        expr: max by (lamina_service, lamina_entity, lamina_feed) (lamina_problem{lamina_condition="EntityUnwatched"}) == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.lamina_service }} {{ $labels.lamina_entity }}: An entity has results that do not follow the database"
          description: "If it reads that database, use the watcher's handle. If its source is another, all is well: list it in Config.UnwatchedEntities. If that is so for only some routes, first give those a middleware of their own."
