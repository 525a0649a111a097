version: "2"

run:
  build-tags:
    - integration
    - slow

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    depguard:
      rules:
        the-core-does-not-import-the-sdk:
          files:
            - ${base-path}/*.go
            - ${base-path}/internal/**
            - "!$test"
            - "!${base-path}/options.go"
            - "!${base-path}/internal/{awscall,dynamo,fetch,kinesis,tablestream,operate,fake,suites}/**"
          deny:
            - pkg: github.com/aws
              desc: reach AWS through package source or a store interface
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,*testing.B,testing.TB"
        - name: error-naming
        - name: error-return
        - name: exported
          arguments:
            - disableStutteringCheck
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: var-naming
  exclusions:
    paths:
      - node_modules

formatters:
  enable:
    - gofmt
    - goimports
  exclusions:
    paths:
      - node_modules

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
