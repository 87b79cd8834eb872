// Starts a test runner again, with the arguments that make it report to us and run to its end.
const { spawnSync } = require("child_process");
const fs = require("fs");
const path = require("path");

const { env } = process;
const LINTERS = /^(eslint|prettier|(ts-|semi|neo)?standard|xo|@biomejs\/biome|oxlint|jshint|stylelint)$/;
const ours = (name) => path.join(__dirname, name);

// The arguments without some options. Those that match `valued` may take the next one as a value.
function without(args, flags, valued = /^$/) {
  return args.filter((arg, at) => {
    const name = arg.split("=")[0];
    const isValue = valued.test(args[at - 1] ?? "-") && !arg.startsWith("-");
    return !(flags.test(name) || valued.test(name) || isValue);
  });
}

function major(folder) {
  return parseInt(JSON.parse(fs.readFileSync(path.join(folder, "package.json"), "utf8")).version);
}

function jest(args, version) {
  if (args.some((arg) => /^--(clearCache|version|listTests|showConfig)$/.test(arg))) return;
  const kept = without(
    args,
    /^(-[ubio]|--(update-?[sS]napshot|(no-)?(ci|watchman)|watch(All)?|bail|runInBand|(collectC|c)overage|onlyChanged|forceExit|passWithNoTests))$/,
    /^(-w|--(max-?[wW]orkers|reporters|testSequencer))$/,
  );
  const added = ["--ci", "--runInBand", "--bail=0", "--coverage=false", "--watchman=false", "--forceExit"];
  if (version >= 25) added.push(`--testSequencer=${ours("jest-sequencer.cjs")}`);
  // `--reporters` takes a list, so another option must follow it.
  added.push(`--reporters=${ours("jest.cjs")}`, "--passWithNoTests", "--colors=false");
  return [...added, ...(version >= 25 ? kept : withSelectedFiles(kept))];
}

// An old Jest has no sequencer. Of the selected files, it is given those that its own patterns match.
function withSelectedFiles(args) {
  const { emit, root, selection } = require("./events.cjs");
  const count = [...args, "-"].findIndex((arg) => arg.startsWith("-"));
  const [patterns, options] = [args.slice(0, count), args.slice(count)];
  if (selection.is_whole || !options.every((arg) => arg.startsWith("-"))) return args;
  const files = selection.units
    .map((unit) => path.join(root, unit))
    .filter((file) => new RegExp(patterns.join("|"), "i").test(file));
  if (!files.length) {
    emit("began", {});
    emit("done", {});
    process.exit(0);
  }
  return [...files.map((file) => `^${file.replace(/[^\w/]/g, "\\$&")}$`), ...options];
}

function vitest(args) {
  if (["bench", "list", "typecheck", "related", "--version"].includes(args[0])) return;
  const kept = without(
    ["run", "watch", "dev"].includes(args[0]) ? args.slice(1) : args,
    /^(-[uw]|--(update|watch|run|ui|passWithNoTests|coverage.*))$/,
    /^--(reporter|bail)$/,
  );
  const added = ["--coverage.enabled=false", "--no-file-parallelism", "--bail=0", "--passWithNoTests=true"];
  return ["run", ...added, `--reporter=${ours("vitest.mjs")}`, ...kept];
}

function node(args) {
  const kept = without(
    args,
    /^--(test-update-snapshots|watch|experimental-test-coverage|test-coverage-.*)$/,
    /^--test-(reporter|reporter-destination|concurrency)$/,
  );
  return ["--test-concurrency=1", `--test-reporter=${ours("node.cjs")}`, ...kept];
}

function tap(args, version) {
  const kept = without(
    args,
    /^(-b|--(100|bail|(no-)?(check-)?coverage|cov|show-full-coverage))$/,
    /^(-R|--(reporter|coverage-report))$/,
  );
  const noCoverage = version >= 18 ? ["--disable-coverage", "--allow-empty-coverage"] : ["--no-coverage"];
  if (version >= 15 && version < 18) noCoverage.push("--no-check-coverage");
  return [...kept, ...noCoverage, "--no-bail", "--reporter=tap"];
}

const ADAPTERS = {
  jest,
  "jest-cli": jest,
  "react-scripts": ([script, ...args]) => script === "test" && [script, ...jest(args, 25)],
  vitest,
  mocha: (args) => without(args, /^(-w|--watch)$/),
  tap,
  ava: (args) => ["--tap", ...without(args, /^(-[wuvt]|--(watch|update-snapshots|verbose|tap|fail-fast))$/)],
};

// events.cjs reads these as it loads, here and in the runner's own processes.
function nameReport() {
  env.HANDRAIL_REPORT = path.join(env.HANDRAIL_RESULTS, "javascript");
  env.HANDRAIL_SESSION = `node-${process.pid}`;
}

function launch(runner, args) {
  const results = env.HANDRAIL_RESULTS;
  const { emit, endMark } = require("./events.cjs");
  // A runner that a test starts is left alone.
  const inner = { ...env, HANDRAIL_RUNNER: runner, PATH: env.PATH.replace(`${env.HANDRAIL_SHIMS}:`, "") };
  delete inner.HANDRAIL_RESULTS;
  const run = (stdout) => spawnSync(process.execPath, args, { env: inner, stdio: [0, stdout, 2] }).status ?? 1;
  // AVA's names depend on which files run, so it always runs whole, and its output is read.
  if (runner === "ava") process.exit(run(1));
  emit("began", {});
  let status;
  if (runner === "tap") {
    const report = fs.openSync(path.join(results, "tap"), "a");
    fs.writeSync(report, `handrail: session ${path.relative(env.HANDRAIL_ROOT, process.cwd())}\n`);
    status = run(report);
    if (!/^1\.\.\d+/m.test(fs.readFileSync(path.join(results, "tap"), "utf8").split("handrail: session").pop())) {
      process.exit(status);
    }
  } else {
    status = run(1);
    if (!fs.existsSync(endMark())) process.exit(status);
  }
  // A failing test does not stop the rest of the command.
  emit("done", {});
  process.exit(0);
}

function skipLinter(name) {
  const line = JSON.stringify({ event: "linter_skipped", message: name });
  fs.appendFileSync(path.join(env.HANDRAIL_RESULTS, "events"), `${line}\n`);
  process.exit(0);
}

module.exports = function ({ name = "", folder }) {
  const [, script, ...args] = process.argv;
  if (process.execArgv.includes("--test")) {
    nameReport();
    const files = process.argv.slice(1).map((file) => path.relative(process.cwd(), file) || ".");
    launch("node", [...node(process.execArgv), ...files]);
  } else if (Object.hasOwn(ADAPTERS, name)) {
    nameReport();
    const adapted = ADAPTERS[name](args, major(folder));
    if (adapted) launch(name, [...process.execArgv, script, ...adapted]);
  } else if (name === "c8" || name === "nyc") {
    withoutCoverage(args);
  } else if (env.HANDRAIL_SKIPS_LINTERS && LINTERS.test(name)) {
    if (env.npm_lifecycle_script?.includes(path.basename(name))) skipLinter(name);
  }
};

// A part of the suite cannot meet a threshold of coverage.
function withoutCoverage(args) {
  if (["report", "check-coverage"].includes(args[0]) && env.HANDRAIL_SKIPS_LINTERS) skipLinter("coverage");
  const kept = without(args, /^--(100|check-coverage)$/);
  process.argv.splice(2, Infinity, "--check-coverage=false", ...kept);
}
