version: "2"
run:
  tests: true
  build-tags:
    - cluster
    - java
    - prometheus
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - intrange
    - nolintlint
    - revive
    - unconvert
    - usetesting
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-declaration
  exclusions:
    generated: strict
formatters:
  enable:
    - gofmt
  exclusions:
    generated: strict
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
