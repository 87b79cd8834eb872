// Runs before each file of tap, in that file's own process.
if (require("worker_threads").isMainThread && process.argv[1]) {
  const { isWanted, relative } = require("./events.cjs");
  if (!isWanted(relative(process.argv[1]))) {
    require("fs").writeSync(1, "TAP version 13\n1..0 # SKIP handrail: not wanted\n");
    process.exit(0);
  }
  delete process.env.HANDRAIL_RUNNER; // so that a process which a test starts is left alone
  process.on("exit", require("./stale.cjs")());
}
