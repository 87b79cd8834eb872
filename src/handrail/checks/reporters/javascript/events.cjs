// Writes test events for Handrail. It keeps its own references to what a test might mock.
const { appendFileSync, readFileSync, realpathSync, writeFileSync } = require("fs");
const path = require("path");
const { stringify } = JSON;

const results = process.env.HANDRAIL_RESULTS;
const root = realpathSync(process.env.HANDRAIL_ROOT);
const selection = JSON.parse(readFileSync(process.env.HANDRAIL_SELECTION, "utf8"));
const order = new Map(selection.units.map((unit, number) => [unit, number]));

const relative = (file) => path.relative(root, file);
const isWanted = (unit) => selection.is_whole || order.has(unit);
const idOf = (unit, names) => `${unit}::${names.join(" > ")}`;

// Half of a surrogate pair is not valid in the reader's JSON.
const plain = (text) => Buffer.from(text.replace(/\x1b\[[\d;]*m/g, "")).toString();

function emit(event, { unit = "", id = "", message, output = "", seconds = 0, provisional }) {
  output = plain(String(output).slice(0, 6000));
  const lines = output.split("\n").map((line) => line.trim()).filter(Boolean);
  message ??= lines.find((line) => /^\w*Error\b|^Cannot find|\berror TS/.test(line)) ?? lines[0];
  const fields = { event, unit, id: plain(id), message: plain(message ?? ""), output, seconds };
  appendFileSync(results, `${stringify({ ...fields, provisional })}\n`);
}

// Reports an error that belongs to a file and to none of its tests.
function failOutside(unit, output) {
  emit("failed", { unit, id: idOf(unit, ["(outside its tests)"]), output });
}

// The wanted ones of `items`, in the order in which they should run.
function selected(items, fileOf) {
  const place = (item) => order.get(relative(fileOf(item))) ?? order.size;
  return items.filter((item) => isWanted(relative(fileOf(item)))).sort((a, b) => place(a) - place(b));
}

// A test that was compiled into a build folder goes by the name of its source.
function sourceOf(file) {
  const unit = relative(file);
  const key = (name) => name.replace(/(^|\/)(dist|build|out|lib|src)(?=\/)|\.\w+$/g, "").replace(/^\//, "");
  const isBuilt = !order.has(unit) && /(^|\/)(dist|build|out|lib)\//.test(unit);
  return (isBuilt && selection.units.find((each) => key(each) === key(unit))) || unit;
}

const end = () => writeFileSync(`${results}.ended`, "");

module.exports = { emit, end, failOutside, idOf, isWanted, relative, root, selected, selection, sourceOf };
