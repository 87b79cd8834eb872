// Notes which changed lines run, from V8's own counts. handrail/checks/coverage.py describes the rows.
const { appendFileSync, readFileSync } = require("fs");
const { Session } = require("inspector");
const { SourceMap } = require("module");
const path = require("path");
const { fileURLToPath } = require("url");

const { HANDRAIL_LINES: reportFile, HANDRAIL_ROOT: root, HANDRAIL_SELECTION: selection } = process.env;
const every = reportFile ? Object.entries(JSON.parse(readFileSync(selection, "utf8")).lines) : [];
const wanted = new Map(every.filter(([name]) => /\.[cm]?[jt]sx?$/.test(name)));
const session = new Session();
const maps = new Map();
const isProjects = ({ url }) => /^(file:)?\//.test(url) && !url.includes("/node_modules/");

// The answer of a session with its own thread comes at once.
function ask(method, parameters) {
  let answer;
  session.post(method, parameters, (error, result) => (answer = result));
  return answer;
}

function fileOf(url, folder = root) {
  const file = url.startsWith("file:") ? fileURLToPath(url) : url.replace(/\?.*/, "");
  return path.relative(root, path.resolve(folder, file));
}

function sourceMap(url, file) {
  const folder = path.dirname(path.join(root, file));
  const isInline = url.startsWith("data:");
  const mapFile = isInline ? file : fileOf(url, folder);
  const data = isInline ? Buffer.from(url.split(",")[1], "base64") : readFileSync(path.join(root, mapFile));
  const payload = JSON.parse(data);
  const base = path.resolve(root, path.dirname(mapFile), payload.sourceRoot ?? "");
  // A file that was transformed as it loaded may go by any name in its own map.
  const isOwn = wanted.has(file) && payload.sources.length === 1;
  const sources = payload.sources.map((name) => (isOwn ? file : fileOf(name, base)));
  return sources.some((name) => wanted.has(name)) && new SourceMap({ ...payload, sources });
}

// Returns a function from a place in the script to a file and a line, or nothing if it has none of ours.
function locator(file, text, mapUrl) {
  const own = wanted.has(file) && readFileSync(path.join(root, file), "utf8").replace(/^\uFEFF?(#!.*)?/, "");
  if (own && text.includes(own)) {
    const above = text.slice(0, text.indexOf(own)).split("\n").length - 1;
    return (line) => [file, line + 1 - above];
  }
  const map = mapUrl && sourceMap(mapUrl, file);
  if (!map) return;
  return (line, column) => {
    const entry = map.findEntry(line, column);
    return entry.generatedLine === line ? [entry.originalSource, entry.originalLine + 1] : [];
  };
}

// For each character: 1 if it did not run, 2 if it did, and 0 if V8 does not say.
function states(functions, length) {
  const found = new Uint8Array(length);
  const ranges = functions.flatMap((each) => each.ranges);
  ranges.sort((a, b) => b.endOffset - b.startOffset - (a.endOffset - a.startOffset));
  for (const { startOffset, endOffset, count } of ranges) found.fill(count ? 2 : 1, startOffset, endOffset);
  return found;
}

function* rowsOf({ scriptId, functions }, file, mapUrl) {
  if (!(mapUrl || wanted.has(file))) return;
  const text = ask("Debugger.getScriptSource", { scriptId }).scriptSource;
  const locate = locator(file, text, mapUrl);
  if (!locate && wanted.has(file)) yield ["hidden", file, 0];
  if (!locate) return;
  const state = states(functions, text.length);
  let offset = 0;
  for (const [number, line] of text.split("\n").entries()) {
    for (const { index } of line.matchAll(/\w+/g)) {
      const [name, at] = locate(number, index);
      if (!wanted.has(name)) continue;
      yield ["watched", name, 0];
      yield ["code", name, 0];
      // A loader's wrapper shifts the columns of the first line, so its map says nothing there.
      const hasRun = state[offset + index] === 2 || (mapUrl && !number);
      if (state[offset + index] && wanted.get(name).includes(at)) yield [hasRun ? "ran" : "code", name, at];
    }
    offset += line.length + 1;
  }
}

function* rows() {
  for (const script of ask("Profiler.takePreciseCoverage").result.filter(isProjects)) {
    const file = fileOf(script.url);
    // Tests that load a file's neighbours as they are would be seen to load it too.
    for (const name of wanted.keys()) {
      if (path.dirname(name) === path.dirname(file)) yield ["watched", name, 0];
    }
    try {
      yield* rowsOf(script, file, maps.get(script.scriptId));
    } catch {
      if (wanted.has(file)) yield ["hidden", file, 0];
    }
  }
}

const start = () => ask("Profiler.startPreciseCoverage", { callCount: true, detailed: true });

function report() {
  if (!wanted.size) return;
  try {
    const found = new Set(Array.from(rows(), ([state, name, line]) => `${state}\t${name}\t${line}\t${line}\n`));
    appendFileSync(reportFile, [...found].join(""));
  } catch {} // A test may have left the process unfit for this, and must not fail for it.
}

// V8 keeps every function that it counts, and Jest loads them all again for each file.
function reportAndForget() {
  if (!wanted.size) return;
  report();
  ask("Profiler.stopPreciseCoverage");
  start();
}

function begin() {
  session.connect();
  session.on("Debugger.scriptParsed", ({ params }) => isProjects(params) && maps.set(params.scriptId, params.sourceMapURL));
  // It stays enabled, since V8 drops its counts of blocks when the last debugger leaves.
  ask("Debugger.enable");
  ask("Debugger.setSkipAllPauses", { skip: true });
  ask("Profiler.enable");
  start();
  process.on("exit", report);
}

try {
  if (wanted.size) begin();
} catch {
  wanted.clear(); // The first process of `node --test` has no inspector.
}

module.exports = { report, reportAndForget };
