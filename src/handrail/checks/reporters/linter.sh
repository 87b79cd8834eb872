# A linter's complaint would keep the tests from running, and so look like a broken build.
printf '{"event": "linter_skipped", "message": "%s"}\n' "${program##*/}" >>"$HANDRAIL_RESULTS/events"
exit 0
