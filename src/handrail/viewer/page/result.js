// How a run ended: the model's summary, the evidence, the patch, and the attempts that it beat.

const VERDICT_TONES = { fixes: "good", regresses: "bad", silences: "bad", rewrites: "warn" };

/** `opened` holds the keys of the tests whose output is open. `onChange` follows a change to it. */
function resultPanel(row, run, opened, onChange) {
  const { result } = run;
  if (!result || row.stop === "running") return null;
  const tests = (evidence, prefix) => evidencePanel(evidence, prefix, opened, onChange);
  const attempt = (each) =>
    h(
      `section.attempt.${each.number === result.winner ? "chosen" : ""}`,
      h("h3", `Attempt ${each.number} `, each.number === result.winner && badge("good", "chosen")),
      h(
        "small",
        [
          each.model,
          each.stop_reason.replaceAll("_", " "),
          each.tried && `passes ${each.passed} of ${each.tried} of the others' new tests`,
        ]
          .filter(Boolean)
          .join(" · "),
      ),
      each.summary && h(".prose", prose(each.summary)),
      each.evidence && tests(each.evidence, `${each.number}:`),
      each.patch === null ? h("p.none", "Its folder is missing.") : showPatch(each.patch),
    );
  return [
    h("h2", "Result ", h("small", row.stop.replaceAll("_", " "))),
    result.detail && h("p.detail", result.detail),
    result.summary && h(".summary", h("small", "The model says"), h(".prose", prose(result.summary))),
    result.evidence && tests(result.evidence, ""),
    // On a wide screen, the panel beside the timeline has it open.
    run.patch && fold(h("b", "Final patch"), () => showPatch(run.patch), innerWidth <= 860),
    run.patch === "" && h("p.none", "The patch is empty."),
    result.attempts.length > 0 && [
      h("p.choice", h("b", result.winner ? `Attempt ${result.winner} was chosen. ` : ""), result.reason),
      h(".attempts", result.attempts.map(attempt)),
    ],
  ];
}

function evidencePanel(evidence, prefix, opened, onChange) {
  const output = (title, text, passed) =>
    h(
      "section",
      h("small", title),
      text
        ? h(".code", excerpt(outputLines(text), [[0, 40]], (line) => h(".line", line)))
        : h("p.none", passed ? "It passed." : "No failure is recorded."),
    );
  function test({ id, line, script, before, after }, key) {
    if (line === undefined) return h("p.test", id);
    if (!(script || before || after)) return h("p.test", `${id} `, h("small", line));
    const both = () => [
      script && output("Script", script),
      h(".outputs", output("Before", before), output("After", after, key === "fixed")),
    ];
    const node = fold([id, h("small", line)], both, opened.has(prefix + id));
    node.addEventListener("toggle", () => {
      opened[node.open ? "add" : "delete"](prefix + id);
      onChange();
    });
    return h(".test", node);
  }
  const { command, tests_run, left_out } = evidence;
  return h(
    ".tests",
    h("p", h(`b.${VERDICT_TONES[evidence.verdict] ?? "plain"}`, `Evidence: ${evidence.headline}`)),
    evidence.lists.map(({ key, heading, tests }) => [
      h("h4", `${heading} (${whole(tests.length)})`),
      excerpt(tests, [[0, 20]], (each) => test(each, key), "test"),
    ]),
    command && h("small", `${counted(tests_run, "test")} ran, by ${command}. `),
    left_out.length > 0 && h("small", `Left out for want of time: ${counted(left_out.length, "file")}. `),
    evidence.notes.map((note) => h("small", `${note} `)),
  );
}
