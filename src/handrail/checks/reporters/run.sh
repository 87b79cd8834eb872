# Sourced before the project's command. Each runner adds its shims, and then `watched` runs it.
mkdir -p "$HANDRAIL_RESULTS" "$HANDRAIL_RESULTS.bin"
export HANDRAIL_ROOT HANDRAIL_SHIMS=$HANDRAIL_RESULTS.bin
HANDRAIL_ROOT=$(pwd -P)
# No runner may write the snapshots that it should compare with.
unset UPDATE_SNAPSHOT UPDATE_SNAPSHOTS UPDATE_SNAPS UPDATE_EXPECT SNAPSHOTS TRYBUILD TAP_SNAPSHOT

# Makes each program that exists source a script first, which has its path in $program.
shim() {
    local script=$1 name program
    shift
    for name; do
        program=$(type -P "$name") || continue
        printf '#!%s\nprogram=%q\n. %q\nexec "$program" "$@"\n' \
            "$BASH" "$program" "$HANDRAIL_REPORTERS/$script" >"$HANDRAIL_SHIMS/$name"
    done
}

# Runs a command. If no runner reported, it collects the XML files that were written in the
# project, and any that are named after the command.
watched() {
    local status linter
    for linter in ruff flake8 black isort mypy pylint pyright golangci-lint staticcheck rubocop; do
        # One that the command itself names was asked for.
        [[ -z $HANDRAIL_SKIPS_LINTERS || $1 == *"$linter"* ]] || shim linter.sh "$linter"
    done
    : >"$HANDRAIL_RESULTS.stamp"
    chmod +x "$HANDRAIL_SHIMS"/* 2>/dev/null
    sleep 0.01 # A file's time moves in steps, and a report must be newer than the stamp.
    (PATH=$HANDRAIL_SHIMS:$PATH && eval "set --; $1") >"$HANDRAIL_RESULTS.log" 2>&1
    status=$?
    shift
    grep -qs began "$HANDRAIL_RESULTS"/* ||
        find . "$HANDRAIL_RESULTS" "$@" \( -name node_modules -o -name .git -o -name .venv \) -prune \
            -o -type f -name '*.xml' -newer "$HANDRAIL_RESULTS.stamp" -print 2>/dev/null |
        LC_ALL=C sort | # Namesakes are numbered in this order.
        while IFS= read -r file; do cat "$file" && printf '\0\0\0'; done >"$HANDRAIL_RESULTS.xml"
    return $status
}
