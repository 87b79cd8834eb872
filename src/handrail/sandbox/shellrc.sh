# Read by each new shell of the model's: bash, or sh where the image has none.

__handrail_dir=$HANDRAIL_DIR
__handrail_tag=$HANDRAIL_TAG
__handrail_root=$PWD
command . "$__handrail_dir/restraints"

if [ ! -e "$__handrail_dir/profile" ]; then
    : >"$__handrail_dir/profile"
    # Under Apptainer, home is the user's and empty, but images are set up for root.
    __handrail_rc=~/.bashrc
    [ -f "$__handrail_rc" ] || __handrail_rc=/root/.bashrc
    if [ -n "$HANDRAIL_BASHRC" ] && [ -r "$__handrail_rc" ] && [ -n "$BASH" ]; then
        # An interactive shell, because many a .bashrc returns early in any other.
        "$BASH" --rcfile "$__handrail_rc" -ic '{ export -p; declare -f; } >&3' \
            3>"$__handrail_dir/profile" </dev/null
    fi
fi
command . "$__handrail_dir/profile"
[ ! -s "$__handrail_dir/spare-exports" ] || command . "$__handrail_dir/spare-exports"
[ ! -s "$__handrail_dir/exports" ] || command . "$__handrail_dir/exports"
[ ! -s "$__handrail_dir/functions" ] || . "$__handrail_dir/functions"
# The saved variables may come from an earlier supervisor.
export HANDRAIL_DIR="$__handrail_dir" HANDRAIL_TAG="$__handrail_tag"
case :$PATH: in
*":$__handrail_dir/bin:"*) ;;
*) export PATH="$__handrail_dir/bin:$PATH" ;;
esac
cd "$PWD" || cd "$__handrail_root" || cd /

__handrail_save() { # file
    export PWD
    export -p >|"$__handrail_dir/$1"
}

__handrail_begin() { # key, previous status
    export HANDRAIL_ACTION="$__handrail_tag.$1."
    command printf '\036%s begin %s\037' "$1" "$$" >>"$__handrail_dir/out"
    return "$2"
}

__handrail_end() { # key, status
    # These last for one action: left on, a later grep with no match would end the shell.
    set +euvx
    __handrail_save exports
    command printf '\036%s end %s %s\037' "$1" "$2" "$PWD" >>"$__handrail_dir/out"
    # A limit can kill the shell while it writes. Of two copies, one is then still whole.
    __handrail_save spare-exports
    jobs -l >|"$__handrail_dir/jobs"
}

trap '{ set +eux; __handrail_save exports; __handrail_save spare-exports; } 2>/dev/null' EXIT
: >"$__handrail_dir/jobs"
