// Runs at the start of each Node.js process. If that is a test runner, it is started again with
// our reporter. The project's scripts run as they are, so it does not matter what starts it.
const { env } = process;

// The installed package that this process is a program of.
function ownPackage() {
  try {
    const script = require("fs").realpathSync(process.argv[1]);
    const [, folder, name] = /^(.*\/node_modules\/((?:@[^/]+\/)?[^/]+))\//.exec(script);
    return { folder, name };
  } catch {
    return {};
  }
}

// A Node.js before 16.9 could not load the reporters, so it runs unwatched.
if (env.HANDRAIL_RESULTS && Object.hasOwn && require("worker_threads").isMainThread) {
  require("./launch.cjs")(ownPackage());
} else if (env.HANDRAIL_RUNNER === "mocha" && ownPackage().name === "mocha") {
  require("./mocha.cjs")(ownPackage().folder);
} else if (env.HANDRAIL_RUNNER === "node" && env.NODE_TEST_CONTEXT) {
  require("./node-file.cjs");
} else if (env.HANDRAIL_RUNNER === "tap" && env.TAP_CHILD_ID) {
  require("./tap-file.cjs");
}

// Counting would only slow the programs that install and compile.
if (env.HANDRAIL_LINES && Object.hasOwn && !/^(npm|pnpm|yarn|typescript)$/.test(ownPackage().name)) {
  if (process.features.inspector) require("./lines.cjs");
}
