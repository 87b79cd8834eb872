const { end, selected } = require("./events.cjs");

module.exports = class {
  sort(tests) {
    const wanted = selected([...tests].sort((a, b) => a.path.localeCompare(b.path)), (test) => test.path);
    if (!wanted.length) end();
    return wanted;
  }

  shard(tests) {
    return tests;
  }

  cacheResults() {}
};
