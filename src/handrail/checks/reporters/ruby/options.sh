# Makes Ruby load the reporter. RUBYOPT cannot hold a path with a space.
[ -n "$HANDRAIL_RESULTS" ] || return 0
# Bundler must find the program itself: it would split a shim's path at a space.
case "${program##*/} $1 $2" in "bundle exec rake" | "bundle exec rspec") PATH=${PATH//"$HANDRAIL_SHIMS:"/} ;; esac
case $RUBYOPT in *handrail_runners*) return 0 ;; esac
case $HANDRAIL_REPORTERS in
*\ *) export RUBYOPT="$RUBYOPT -rhandrail_runners" RUBYLIB=${RUBYLIB:+$RUBYLIB:}$HANDRAIL_REPORTERS/ruby ;;
*) export RUBYOPT="$RUBYOPT -r$HANDRAIL_REPORTERS/ruby/handrail_runners" ;;
esac
