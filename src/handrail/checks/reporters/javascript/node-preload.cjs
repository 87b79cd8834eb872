// Runs before each test file, in that file's own process.
if (process.env.NODE_TEST_CONTEXT && process.env.HANDRAIL_RESULTS && require("worker_threads").isMainThread) {
  const { emit, idOf, isWanted, sourceOf } = require("./events.cjs");
  const { setImmediate } = require("timers/promises");
  const unit = sourceOf(process.argv[1]);
  if (!isWanted(unit)) process.exit(0);
  delete process.env.HANDRAIL_RESULTS; // so that a process which a test starts reports nothing
  emit("loading", { unit });
  process.on("exit", require("./stale.cjs")());
  require("node:test").beforeEach(async (test) => {
    await setImmediate(); // lets earlier results out, in case this test never yields
    if (test.fullName) emit("started", { unit, id: idOf(unit, [test.fullName]) });
  });
}
