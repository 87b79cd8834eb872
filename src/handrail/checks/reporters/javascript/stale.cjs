// Notices when tests load an old build, or an installed copy, in place of a changed source file.
const { existsSync, readdirSync, readFileSync, statSync } = require("fs");
const { Session } = require("inspector");
const path = require("path");
const { fileURLToPath } = require("url");
const { emit, relative, root, selection } = require("./events.cjs");

const BUILD = /^(dist|build|out|lib|es|esm|cjs|umd)([-_.].*)?$/;
const SOURCE = /(?<!\.d|\.config)\.([cm]?[jt]sx?|vue|svelte)$/;
const sources = selection.sources.filter((name) => SOURCE.test(name) && existsSync(`${root}/${name}`));
const changedAt = (name) => statSync(path.join(root, name), { throwIfNoEntry: false })?.mtimeMs ?? 0;
const stem = (name) => path.basename(name).replace(/\..*/, "");

// The nearest folder above a file whose package.json has a name, with that name.
function packageOf(file) {
  const folder = path.dirname(file);
  let name;
  try {
    name = JSON.parse(readFileSync(path.join(root, folder, "package.json"), "utf8")).name;
  } catch {}
  return name || folder === "." ? { folder, name } : packageOf(folder);
}

function hasNewer(folder, time) {
  return readdirSync(path.join(root, folder), { withFileTypes: true }).some((entry) => {
    const name = path.join(folder, entry.name);
    return entry.isDirectory() ? hasNewer(name, time) : changedAt(name) >= time;
  });
}

function standIns(source, loaded) {
  const { folder, name } = packageOf(source);
  const time = changedAt(source);
  const rebuilt = {};
  return [...loaded].filter((file) => {
    if (file.includes("node_modules/")) return folder !== "." && file.includes(`node_modules/${name}/`);
    if (file.startsWith("../") || packageOf(file).folder !== folder) return false;
    const [top] = path.relative(folder, file).split("/");
    if (!BUILD.test(top)) return stem(file) === stem(source) && changedAt(file) < time;
    return !(rebuilt[top] ??= hasNewer(path.join(folder, top), time));
  });
}

// Starts to note each script that V8 compiles. Returns a function that reports on them.
module.exports = function watch() {
  if (!sources.length) return () => {};
  const loaded = new Set();
  const session = new Session();
  session.connect();
  session.on("Debugger.scriptParsed", ({ params: { url } }) => {
    const file = url.startsWith("file:///") ? fileURLToPath(url) : url;
    if (file.startsWith("/") && existsSync(file)) loaded.add(relative(file));
  });
  session.post("Debugger.enable");
  session.post("Debugger.setSkipAllPauses", { skip: true });
  return function report() {
    session.disconnect();
    for (const source of sources.filter((name) => !loaded.has(name))) {
      for (const file of standIns(source, loaded)) {
        const message = `the tests loaded ${file}, which was not built from this ${source}`;
        emit("foreign", { id: file, message });
      }
    }
  };
};
