# Copy this to .github/workflows/. Labelling an issue "handrail" then opens a draft pull request.
# Name Handrail's repository and a commit of it below. It needs the secret ANTHROPIC_API_KEY, and the
# setting "Allow GitHub Actions to create and approve pull requests".
name: Fix a labelled issue

on:
  issues:
    types: [labeled]

permissions:
  contents: write
  issues: write
  pull-requests: write

concurrency: handrail-${{ github.event.issue.number }}-${{ github.event.label.name }}

jobs:
  fix:
    if: github.event.label.name == 'handrail'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: OWNER/handrail@COMMIT
        with:
          check: false
      # Install your project's dependencies here, and add --verify with its tests below.
      # The run sees .venv and node_modules, but no other untracked file: build those with --setup.
      - name: Fix the issue
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GITHUB_TOKEN: ${{ github.token }}
          ISSUE_URL: ${{ github.event.issue.html_url }}
        run: handrail fix "$ISSUE_URL" --pr --comment --max-time 3000 --out "$RUNNER_TEMP/run"
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: handrail-run-${{ github.run_attempt }}
          path: ${{ runner.temp }}/run/*.*
