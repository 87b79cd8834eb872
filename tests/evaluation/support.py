"""Small tasks, and ways to run a batch on them."""

import json
import re
from importlib.util import find_spec

from handrail.cli import main
from handrail.messages import Usage
from tests.scripting import CHECK, FIX, PROJECT, bash, model_flags
from tests.support import make_repo, need

GOLD = """\
--- a/calc.py
+++ b/calc.py
@@ -1,2 +1,2 @@
 def add(a, b):
-    return a - b
+    return a + b
"""
PRICED = ["--set=model.prices.input=1", "--set=model.prices.output=0"]
DOLLAR = Usage(input=10**6, output=1)  # at those prices
WRONG = GOLD.replace("a + b", "a * b")
HUMANEVALFIX = {
    "Python": {
        "task_id": "Python/0",
        "prompt": "def double(n):\n",
        "buggy_solution": "    return n * n\n",
        "canonical_solution": "    return n + n\n",
        "example_test": "assert double(2) == 4\n",
        "test": "assert double(3) == 6",
    },
    "JavaScript": {
        "task_id": "JavaScript/0",
        "prompt": "const double = (n) => {\n",
        "buggy_solution": "  return n * n\n}\n",
        "canonical_solution": "  return n + n\n}\n",
        "example_test": "const test = () => console.assert(double(2) === 4)\ntest()\n",
        "test": "const test = () => console.assert(double(3) === 6)\ntest()\n",
    },
    "Java": {
        "task_id": "Java/0",
        "prompt": "class Solution {\n    static int twice(int n) {\n",
        "buggy_solution": "        return n * n;\n    }\n}",
        "canonical_solution": "        return n + n;\n    }\n}",
        "example_test": "public class Main { public static void main(String[] args) {} }",
        "test": "public class Main { public static void main(String[] args) {\n"
        "    if (Solution.twice(3) != 6) throw new AssertionError(); } }",
    },
}


def need_module(name):
    need(find_spec(name), f"the Python package {name}")


def new_file(path, text):
    added = "".join(f"+{line}\n" for line in text.splitlines())
    header = f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n"
    return f"{header}@@ -0,0 +1,{len(text.splitlines())} @@\n{added}"


def write_lines(file, records):
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def read_report(folder):
    return json.loads((folder / "report.json").read_text())


def own_tasks(folder, *tasks):
    """A file of tasks on one small repository. A task is its id, or its own fields."""
    if not (folder / "calc").exists():
        make_repo(folder / "calc", PROJECT)
    records = []
    for task in tasks:
        own = {"id": task} if isinstance(task, str) else task
        usual = {"repo": "calc", "issue": f"ISSUE-{own['id']}.", "test_command": CHECK}
        records.append(usual | {"patch": GOLD} | own)
    return write_lines(folder / "tasks.jsonl", records)


def place(body):
    """The task that a request is for, and how many replies it has had."""
    replies = sum(message["role"] == "assistant" for message in body["messages"])
    return re.search(r"ISSUE-([\w-]+)", json.dumps(body))[1], replies


def solve(body, **more):
    return bash([FIX, "submit"][place(body)[1]], **more)


def eval_arguments(tasks, server, out, *flags):
    arguments = ["eval", tasks, "--out", out, *model_flags(server), "--set=model.retries=0"]
    return [*map(str, arguments), *map(str, flags)]


def run_eval(tasks, server, out, *flags):
    """In this process. Returns the exit status."""
    status = main(eval_arguments(tasks, server, out, *flags))
    assert not server.violations
    return status
