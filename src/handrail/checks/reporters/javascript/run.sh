# Runs a test runner. It succeeds if the runner reached its end, even with failing tests, so that
# the rest of the project's script runs too.
rm -f "$HANDRAIL_RESULTS.ended"
"$@" || : >"$HANDRAIL_RESULTS.failed"
[ -e "$HANDRAIL_RESULTS.ended" ] || { : >"$HANDRAIL_RESULTS.broken"; exit 1; }
