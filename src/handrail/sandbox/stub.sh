# The body of every interface command: hands the call to the host and prints its reply.
# The script that reads this sets name and takes_input. The host sets call_key and most_bytes.

# The model's shell calls us through a function. Any other caller searched PATH, and may be a
# script of the project that wants its own program of this name.
if [ -z "$HANDRAIL_FROM_SHELL" ]; then
    unsearched=$PATH:
    while [ -n "$unsearched" ]; do
        program=${unsearched%%:*}/$name
        unsearched=${unsearched#*:}
        case $program in
        */.handrail-*/bin/*) ;;
        # These start desktop programs, so `xargs open` cannot mean them.
        /bin/open | /usr/bin/open | /bin/edit | /usr/bin/edit) ;;
        *) [ -f "$program" ] && [ -x "$program" ] && exec "$program" "$@" ;;
        esac
    done
fi

# The model may have replaced PATH, so use the one that the sandbox started with.
IFS= read -r PATH <"${0%/bin/*}/path"
call=${0%/bin/*}/call.$$
printf '%s\000' "$PWD" "$name" "$#" "$@" >"$call"
[ -z "$takes_input" ] || head -c "$most_bytes" >>"$call"
: >"$call.answered"
# The payload is in a file because only a short write to a shared pipe is atomic.
printf '\036%s %s\037' "$call_key" "$$" >>"${0%/bin/*}/out"
# Meanwhile the host is at work, and may have finished before the pipe is open.
[ -p "$call.fifo" ] || mkfifo "$call.fifo" || exit
exec 3<>"$call.fifo"
[ -s "$call.answered" ] || read -r _ <&3
. "$call"
