version: "2"

run:
  timeout: 10m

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
      # cmd > middleware > cache > internal/engine > layer > backend > codec > keyspace > internal/ambient
      rules:
        middleware:
          files: ["${base-path}/middleware/**", "!$test"]
          deny:
            - { pkg: github.com/lamina/lamina/cmd, desc: imports point down }
        cache:
          files: ["${base-path}/cache/**", "!$test"]
          deny:
            - { pkg: github.com/lamina/lamina/cmd, desc: imports point down }
            - { pkg: github.com/lamina/lamina/middleware, desc: imports point down }
        engine:
          files: ["${base-path}/internal/engine/**", "!$test"]
          deny:
            - { pkg: github.com/lamina/lamina/cmd, desc: imports point down }
            - { pkg: github.com/lamina/lamina/middleware, desc: imports point down }
            - { pkg: github.com/lamina/lamina/cache, desc: imports point down }
        layer:
          files: ["${base-path}/layer/**", "!$test"]
          deny:
            - { pkg: github.com/lamina/lamina/cmd, desc: imports point down }
            - { pkg: github.com/lamina/lamina/middleware, desc: imports point down }
            - { pkg: github.com/lamina/lamina/cache, desc: imports point down }
            - { pkg: github.com/lamina/lamina/internal/engine, desc: imports point down }
        backend:
          files: ["${base-path}/backend/**", "!$test"]
          deny:
            - { pkg: github.com/lamina/lamina/cmd, desc: imports point down }
            - { pkg: github.com/lamina/lamina/middleware, desc: imports point down }
            - { pkg: github.com/lamina/lamina/cache, desc: imports point down }
            - { pkg: github.com/lamina/lamina/internal/engine, desc: imports point down }
            - { pkg: github.com/lamina/lamina/layer, desc: imports point down }
        codec:
          files: ["${base-path}/codec/**", "!$test"]
          deny:
            - { pkg: github.com/lamina/lamina/cmd, desc: imports point down }
            - { pkg: github.com/lamina/lamina/middleware, desc: imports point down }
            - { pkg: github.com/lamina/lamina/cache, desc: imports point down }
            - { pkg: github.com/lamina/lamina/internal/engine, desc: imports point down }
            - { pkg: github.com/lamina/lamina/layer, desc: imports point down }
            - { pkg: github.com/lamina/lamina/backend, desc: imports point down }
        keyspace:
          files: ["${base-path}/keyspace/**", "!$test"]
          deny:
            - { pkg: github.com/lamina/lamina/cmd, desc: imports point down }
            - { pkg: github.com/lamina/lamina/middleware, desc: imports point down }
            - { pkg: github.com/lamina/lamina/cache, desc: imports point down }
            - { pkg: github.com/lamina/lamina/internal/engine, desc: imports point down }
            - { pkg: github.com/lamina/lamina/layer, desc: imports point down }
            - { pkg: github.com/lamina/lamina/backend, desc: imports point down }
            - { pkg: github.com/lamina/lamina/codec, desc: imports point down }
        ambient:
          files: ["${base-path}/internal/ambient/**", "!$test"]
          deny:
            - { pkg: github.com/lamina/lamina/cmd, desc: imports point down }
            - { pkg: github.com/lamina/lamina/middleware, desc: imports point down }
            - { pkg: github.com/lamina/lamina/cache, desc: imports point down }
            - { pkg: github.com/lamina/lamina/internal/engine, desc: imports point down }
            - { pkg: github.com/lamina/lamina/layer, desc: imports point down }
            - { pkg: github.com/lamina/lamina/backend, desc: imports point down }
            - { pkg: github.com/lamina/lamina/codec, desc: imports point down }
            - { pkg: github.com/lamina/lamina/keyspace, desc: imports point down }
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

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
