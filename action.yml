name: kind-e2e
description: Tests a Kubernetes operator end to end, and what a pull request does to running clusters
branding: {icon: check-circle, color: blue}
inputs:
  args:
    description: The arguments of `kind-e2e run`. Quotes keep words together, and nothing is expanded
    default: --provider bare
  previous:
    description: The commit that an upgrade starts from. The default is the base of the pull request; "" turns it off
    default: ${{ github.event.pull_request.base.sha }}
  only-new:
    description: With "true", a finding that the previous commit has too fails nothing
    default: "false"
  merge:
    description: Runs no test, and merges the artifacts of earlier jobs whose names match this pattern, such as "kind-e2e-*"
    default: ""
  working-directory:
    description: The folder of e2e.toml
    default: "."
  artifact-name:
    description: The name of the uploaded reports. Each job of a matrix needs its own
    default: kind-e2e
runs:
  using: composite
  steps:
    - id: prepare
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action.sh" prepare'
    - id: command
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/kind-e2e/bin
        key: kind-e2e-command-${{ runner.os }}-${{ runner.arch }}-${{ steps.prepare.outputs.sources }}
    - shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action.sh" install'
    # It is saved at once, because the cache of a job that fails is not.
    - if: steps.command.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/kind-e2e/bin
        key: ${{ steps.command.outputs.cache-primary-key }}
    - if: inputs.merge == ''
      uses: actions/cache@v5
      with:
        path: |
          ${{ runner.temp }}/kind-e2e/cache/store/*
          !${{ runner.temp }}/kind-e2e/cache/store/commit-*
        key: kind-e2e-programs-${{ runner.os }}-${{ runner.arch }}-${{ inputs.artifact-name }}-${{ steps.prepare.outputs.pins }}
    - if: inputs.merge != ''
      uses: actions/download-artifact@v7
      with:
        pattern: ${{ inputs.merge }}
        path: ${{ runner.temp }}/kind-e2e/parts
    - shell: bash
      working-directory: ${{ inputs.working-directory }}
      run: '"$GITHUB_ACTION_PATH/scripts/action.sh" run'
      env:
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_PREVIOUS: ${{ inputs.previous }}
        INPUT_ONLY_NEW: ${{ inputs.only-new }}
        INPUT_MERGE: ${{ inputs.merge }}
    - if: always()
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action.sh" summarize'
    - if: always()
      uses: actions/upload-artifact@v6
      with:
        name: ${{ inputs.artifact-name }}
        path: ${{ runner.temp }}/kind-e2e/artifacts
        include-hidden-files: true
