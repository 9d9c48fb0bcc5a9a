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
    - lll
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
    lll:
      line-length: 120
    depguard:
      # Imports point down this list, in all but test code:
      # cmd > middleware, statuspage > sqlwatch > cache > internal/engine > internal/instance > layer > layer/remote, layer/local >
      # layer/generation > backend > codec > keyspace > internal/ambient
      # Each rule keeps one step of the list from all that is below it.
      rules:
        below-cmd:
          files: ["!$test", "${base-path}/{middleware,statuspage,sqlwatch,cache,internal/engine,internal/instance,internal/inspect,layer,internal/metrics,backend,codec,keyspace,internal/ambient,internal/envelope,internal/seal,internal/redisconn,internal/rowtag}/**"]
          deny:
            - { pkg: github.com/lamina/lamina/cmd, desc: imports point down }
        below-middleware:
          files: ["!$test", "${base-path}/{sqlwatch,cache,internal/engine,internal/instance,internal/inspect,layer,internal/metrics,backend,codec,keyspace,internal/ambient,internal/envelope,internal/seal,internal/redisconn,internal/rowtag}/**"]
          deny:
            - { pkg: github.com/lamina/lamina/middleware, desc: imports point down }
            - { pkg: github.com/lamina/lamina/statuspage, desc: imports point down }
        below-sqlwatch:
          files: ["!$test", "${base-path}/{cache,internal/engine,internal/instance,internal/inspect,layer,internal/metrics,backend,codec,keyspace,internal/ambient,internal/envelope,internal/seal,internal/redisconn,internal/rowtag}/**"]
          deny:
            - { pkg: github.com/lamina/lamina/sqlwatch, desc: imports point down }
        below-cache:
          files: ["!$test", "${base-path}/{internal/engine,internal/instance,internal/inspect,layer,internal/metrics,backend,codec,keyspace,internal/ambient,internal/envelope,internal/seal,internal/redisconn,internal/rowtag}/**"]
          deny:
            - { pkg: github.com/lamina/lamina/cache, desc: imports point down }
        below-engine:
          files: ["!$test", "${base-path}/{internal/instance,internal/inspect,layer,internal/metrics,backend,codec,keyspace,internal/ambient,internal/envelope,internal/seal,internal/redisconn,internal/rowtag}/**"]
          deny:
            - { pkg: github.com/lamina/lamina/internal/engine, desc: imports point down }
        below-instance:
          files: ["!$test", "${base-path}/{internal/inspect,layer,internal/metrics,backend,codec,keyspace,internal/ambient,internal/envelope,internal/seal,internal/redisconn,internal/rowtag}/**"]
          deny:
            - { pkg: github.com/lamina/lamina/internal/instance, desc: imports point down }
        below-layer:
          files: ["!$test", "${base-path}/{internal/metrics,layer/remote,layer/local,layer/generation,backend,codec,keyspace,internal/ambient,internal/envelope,internal/seal,internal/redisconn,internal/rowtag}/**"]
          deny:
            - { pkg: github.com/lamina/lamina/layer$, desc: imports point down }
        below-remote:
          files: ["!$test", "${base-path}/{layer/generation,backend,codec,keyspace,internal/ambient,internal/envelope,internal/seal,internal/redisconn,internal/rowtag}/**"]
          deny:
            - { pkg: github.com/lamina/lamina/layer/remote, desc: imports point down }
            - { pkg: github.com/lamina/lamina/layer/local, desc: imports point down }
        below-generation:
          files: ["!$test", "${base-path}/{backend,codec,keyspace,internal/ambient,internal/envelope,internal/seal,internal/redisconn,internal/rowtag}/**"]
          deny:
            - { pkg: github.com/lamina/lamina/layer/generation, desc: imports point down }
        below-backend:
          files: ["!$test", "${base-path}/{codec,keyspace,internal/ambient,internal/envelope,internal/seal}/**"]
          deny:
            - { pkg: github.com/lamina/lamina/backend, desc: imports point down }
        below-codec:
          files: ["!$test", "${base-path}/{keyspace,internal/ambient}/**"]
          deny:
            - { pkg: github.com/lamina/lamina/codec, desc: imports point down }
        below-keyspace:
          files: ["!$test", "${base-path}/internal/{ambient,seal}/**"]
          deny:
            - { pkg: github.com/lamina/lamina/keyspace, desc: imports point down }
        remote-without-local:
          files: ["!$test", "${base-path}/layer/remote/**"]
          deny:
            - { pkg: github.com/lamina/lamina/layer/local, desc: only package layer puts the two tiers together }
        local-without-remote:
          files: ["!$test", "${base-path}/layer/local/**"]
          deny:
            - { pkg: github.com/lamina/lamina/layer/remote, desc: only package layer puts the two tiers together }
        grpc:
          files: ["$all", "!$test", "!${base-path}/middleware/grpccache/**", "!${base-path}/examples/**", "!${base-path}/{bench,test}/**"]
          deny:
            - { pkg: google.golang.org/grpc, desc: only middleware/grpccache may bring gRPC into a build }
  exclusions:
    presets: [std-error-handling]
    rules:
      # A test's HTTP handler has nobody to tell that a write failed.
      - path: _test\.go
        linters: [errcheck]
        text: (Write|WriteString|Copy)` is not checked
      # Tests hold tables and expected text, and the benchmark holds its report's words.
      - path: (_test\.go$|^(bench|examples|test|internal/testserver)/)
        linters: [lll]
      # errorlint does not report the same lines on every run.
      - linters: [nolintlint]
        text: is unused for linter "errorlint"

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
