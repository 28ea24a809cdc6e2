version: "2"

run:
  timeout: 10m

linters:
  default: standard
  enable:
    - errorlint # a wrapped error compared with == is a verdict missed
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    errcheck:
      exclude-functions:
        - golang.org/x/sys/unix.Close
        - syscall.Close
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: error-strings
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: superfluous-else
        - name: var-naming
  exclusions:
    presets:
      - std-error-handling
    paths:
      - node_modules

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
