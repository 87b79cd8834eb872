# Puts our sitecustomize on Python's path.
case :$PYTHONPATH: in
*":$HANDRAIL_REPORTERS/python:"*) ;;
*) [ -z "$HANDRAIL_RESULTS" ] || export PYTHONPATH=$HANDRAIL_REPORTERS/python${PYTHONPATH:+:$PYTHONPATH} ;;
esac
