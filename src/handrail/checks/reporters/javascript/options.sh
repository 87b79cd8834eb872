# Makes each Node.js process load our preload, even if the command has set NODE_OPTIONS itself.
case $NODE_OPTIONS in
*javascript/preload.cjs*) ;;
*) export NODE_OPTIONS="--require \"$HANDRAIL_REPORTERS/javascript/preload.cjs\" $NODE_OPTIONS" ;;
esac
