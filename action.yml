name: Handrail
description: Says which tests a pull request fixes, breaks or loosens. It needs no secret.

inputs:
  setup:
    description: A command that installs the project. It runs in the sandbox, on the base's files.
  test:
    description: The command that runs the tests. By default it is worked out from the project.
  base:
    description: The commit to compare with. By default it follows from the workflow's event.
  settings:
    description: More settings, as one KEY=VALUE on each line, such as agent.check_time=600.
  check:
    description: With false, Handrail is only installed, for later steps to use.
    default: "true"

outputs:
  verdict:
    description: One of fixes, unproven, rewrites, regresses, silences and unknown.
    value: ${{ steps.check.outputs.verdict }}
  evidence:
    description: The path of a file that has the evidence as JSON.
    value: ${{ steps.check.outputs.evidence }}

runs:
  using: composite
  steps:
    - name: Install Handrail and its sandbox
      id: install
      shell: bash
      run: |
        if [ -e .git ]; then echo has-checkout=true >>"$GITHUB_OUTPUT"; fi
        # Python would otherwise load modules from the pull request's own files.
        cd "$RUNNER_TEMP"

        if [ "$RUNNER_OS" != Linux ]; then
          echo "::error::Handrail's sandbox needs a Linux runner."
          exit 1
        fi
        if ! command -v bwrap >/dev/null; then
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap ripgrep
        fi
        # Ubuntu forbids the user namespaces that bubblewrap needs. A machine that outlives the job
        # is left for its owner to change.
        switch=/proc/sys/kernel/apparmor_restrict_unprivileged_userns
        if [ "$RUNNER_ENVIRONMENT" = github-hosted ] && [ -e "$switch" ]; then
          echo 0 | sudo tee "$switch" >/dev/null
        fi

        # The job may have set up an older Python for its own project.
        python=python3
        if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
          python=/usr/bin/python3
        fi
        "$python" -m venv handrail/venv
        handrail/venv/bin/python -m pip install -q "$GITHUB_ACTION_PATH"
        # Only the one program goes on PATH, so that the project keeps its own Python.
        mkdir -p handrail/bin
        ln -sf ../venv/bin/handrail handrail/bin/handrail
        echo "$PWD/handrail/bin" >>"$GITHUB_PATH"

    - uses: actions/checkout@v6
      if: steps.install.outputs.has-checkout != 'true'
      with:
        fetch-depth: 0
        persist-credentials: false

    - name: Check the changes
      id: check
      if: inputs.check != 'false'
      shell: bash
      env:
        HANDRAIL_SETUP: ${{ inputs.setup }}
        HANDRAIL_TEST: ${{ inputs.test }}
        HANDRAIL_BASE: ${{ inputs.base }}
        HANDRAIL_SETTINGS: ${{ inputs.settings }}
      run: |
        "$RUNNER_TEMP/handrail/venv/bin/python" -I -m handrail.cli.action
