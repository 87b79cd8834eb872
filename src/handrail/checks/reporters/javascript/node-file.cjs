// Runs before each file of `node --test`, in that file's own process.
if (require("worker_threads").isMainThread) {
  const { emit, idOf, isWanted, sourceOf } = require("./events.cjs");
  const { setImmediate } = require("timers/promises");
  const unit = sourceOf(process.argv[1]);
  if (!isWanted(unit)) process.exit(0);
  delete process.env.HANDRAIL_RUNNER; // so that a process which a test starts reports nothing
  emit("loading", { unit });
  process.on("exit", require("./stale.cjs")());
  require("node:test").beforeEach(async (test) => {
    await setImmediate(); // lets earlier results out, in case this test never yields
    if (test.fullName) emit("started", { unit, id: idOf(unit, [test.fullName]) });
  });
}
