# Makes CTest write a JUnit file, as it can since 3.21, and go on after a failure.
[ -n "$HANDRAIL_RESULTS" ] || return 0
case " $* " in *" --output-junit"* | *" --build-and-test "* | *" -N "* | *" --show-only"*) return 0 ;; esac
"$program" --help | grep -q -e --output-junit || return 0
arguments=(--output-junit "$HANDRAIL_RESULTS/ctest-$(($(ls "$HANDRAIL_RESULTS" | wc -l))).xml")
for argument; do
    [ "$argument" = --stop-on-failure ] || arguments+=("$argument")
done
unset HANDRAIL_RESULTS # A runner that a test starts is left alone.
set -- "${arguments[@]}"
