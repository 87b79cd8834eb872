// Describes Vitest's tasks, in its main process and in its workers.
const { emit, idOf, relative } = require("./events.cjs");

function about(test) {
  const names = [];
  for (let task = test; task && !task.filepath; task = task.suite) {
    if (task.name) names.unshift(task.name);
  }
  const unit = relative(test.file.filepath);
  return { unit, id: idOf(unit, names) };
}

const describe = (errors) =>
  (errors ?? []).map((error) => `${error.name}: ${error.message}\n${error.stack ?? ""}`).join("\n");

function report(event, test, errors) {
  const seconds = (test.result?.duration ?? 0) / 1000;
  emit(event, { ...about(test), output: describe(errors), seconds });
}

module.exports = { about, describe, report };
