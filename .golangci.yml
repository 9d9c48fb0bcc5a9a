version: "2"

linters:
  default: standard
  enable:
    - bidichk
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - intrange
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    gocritic:
      disabled-checks: [appendAssign, exitAfterDefer, ifElseChain]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: error-naming
        - name: error-strings
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-declaration
    depguard:
      # Imports point down this list, in all but test code:
      # cmd > middleware, sqlwatch, statuspage > cache > internal/engine > layer > layer/remote, layer/local >
      # layer/generation > backend > codec > keyspace > internal/ambient
      # Each rule keeps one step of the list from all that is below it.
      rules:
        below-cmd:
          files:
            - "!$test"
            - "${base-path}/{middleware,sqlwatch,statuspage,cache,internal/engine,layer,layer/remote,layer/remote/failover,layer/local,layer/generation,backend,codec,internal/codec,internal/envelope,internal/seal,keyspace,keyspace/grammar,layer/internal/hashtable,internal/ambient}/**"
          deny:
            - { pkg: github.com/lamina/lamina/cmd, desc: imports point down }
        below-middleware:
          files:
            - "!$test"
            - "${base-path}/{cache,internal/engine,layer,layer/remote,layer/remote/failover,layer/local,layer/generation,backend,codec,internal/codec,internal/envelope,internal/seal,keyspace,keyspace/grammar,layer/internal/hashtable,internal/ambient}/**"
          deny:
            - { pkg: github.com/lamina/lamina/middleware, desc: imports point down }
            - { pkg: github.com/lamina/lamina/sqlwatch, desc: imports point down }
            - { pkg: github.com/lamina/lamina/statuspage, desc: imports point down }
        below-cache:
          files:
            - "!$test"
            - "${base-path}/{internal/engine,layer,layer/remote,layer/remote/failover,layer/local,layer/generation,backend,codec,internal/codec,internal/envelope,internal/seal,keyspace,keyspace/grammar,layer/internal/hashtable,internal/ambient}/**"
          deny:
            - { pkg: github.com/lamina/lamina/cache, desc: imports point down }
        below-engine:
          files:
            - "!$test"
            - "${base-path}/{layer,layer/remote,layer/remote/failover,layer/local,layer/generation,backend,codec,internal/codec,internal/envelope,internal/seal,keyspace,keyspace/grammar,layer/internal/hashtable,internal/ambient}/**"
          deny:
            - { pkg: github.com/lamina/lamina/internal/engine, desc: imports point down }
        below-tiers:
          files:
            - "!$test"
            - "${base-path}/{layer/remote,layer/remote/failover,layer/local,layer/generation,backend,codec,internal/codec,internal/envelope,internal/seal,keyspace,keyspace/grammar,layer/internal/hashtable,internal/ambient}/**"
          deny:
            - { pkg: github.com/lamina/lamina/layer, desc: imports point down }
        below-link:
          files:
            - "!$test"
            - "${base-path}/{layer/remote/failover,layer/generation,backend,codec,internal/codec,internal/envelope,internal/seal,keyspace,keyspace/grammar,layer/internal/hashtable,internal/ambient}/**"
          deny:
            - { pkg: github.com/lamina/lamina/layer/remote, desc: imports point down }
            - { pkg: github.com/lamina/lamina/layer/local, desc: imports point down }
        below-generation:
          files:
            - "!$test"
            - "${base-path}/{backend,codec,internal/codec,internal/envelope,internal/seal,keyspace,keyspace/grammar,layer/internal/hashtable,internal/ambient}/**"
          deny:
            - { pkg: github.com/lamina/lamina/layer/generation, desc: imports point down }
        below-backend:
          files:
            - "!$test"
            - "${base-path}/{codec,internal/codec,internal/envelope,internal/seal,keyspace,keyspace/grammar,layer/internal/hashtable,internal/ambient}/**"
          deny:
            - { pkg: github.com/lamina/lamina/backend, desc: imports point down }
        below-codec:
          files:
            - "!$test"
            - "${base-path}/{keyspace,keyspace/grammar,layer/internal/hashtable,internal/ambient}/**"
          deny:
            - { pkg: github.com/lamina/lamina/codec, desc: imports point down }
        below-keyspace:
          files:
            - "!$test"
            - "${base-path}/internal/{grammar,hashtable,ambient}/**"
          deny:
            - { pkg: github.com/lamina/lamina/keyspace, desc: imports point down }
        link-and-local:
          files: ["!$test", "${base-path}/internal/{link,local}/**"]
          deny:
            - { pkg: github.com/lamina/lamina/layer/remote, desc: only layer puts the two together }
            - { pkg: github.com/lamina/lamina/layer/local, desc: only layer puts the two together }
        grpc:
          files: ["$all", "!$test", "!${base-path}/middleware/grpccache/**", "!${base-path}/examples/**", "!${base-path}/bench/**"]
          deny:
            - { pkg: google.golang.org/grpc, desc: only middleware/grpccache may bring gRPC into a build }
  exclusions:
    presets: [std-error-handling]
    rules:
      # A test's HTTP handler has nobody to tell that a write failed.
      - path: _test\.go
        linters: [errcheck]
        text: (Write|WriteString|Copy)` is not checked
      # errorlint does not report the same lines on every run.
      - linters: [nolintlint]
        text: is unused for linter "errorlint"

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
