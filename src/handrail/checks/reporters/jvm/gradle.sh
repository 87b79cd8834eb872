# Makes Gradle run the tests of every module afresh.
[ -n "$HANDRAIL_RESULTS" ] || return 0
unset HANDRAIL_RESULTS # A runner that a test starts is left alone.
arguments=(--no-daemon --no-build-cache --continue)
for argument; do
    case $argument in
    --daemon | --no-daemon | --build-cache | --no-build-cache | --continue | --fail-fast) ;;
    *) arguments+=("$argument") ;;
    esac
done
set -- "${arguments[@]}"
