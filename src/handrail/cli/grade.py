"""handrail grade"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from handrail.cli.flags import add_batch_flags, add_dataset, batch_overrides


def configure(parser: ArgumentParser) -> None:
    add_dataset(parser)
    add = parser.add_argument
    add("predictions", metavar="PREDICTIONS", help="a file in SWE-bench's format, or gold")
    add("--out", metavar="DIR", type=Path, required=True, help="for the logs and the report")
    add_batch_flags(parser)


def run(options: Namespace) -> int:
    from handrail.cli.eval_batch import run_batch
    from handrail.config.settings import load_settings
    from handrail.evaluation import planning
    from handrail.evaluation.datasets import load_tasks, read_predictions, select

    settings = load_settings("default", batch_overrides(options))
    known = load_tasks(
        options.dataset, split=options.split, recipes=options.recipes, harness=options.harness
    )
    name, patches = read_predictions(options.predictions, known)
    tasks = select(known, options.only, options.filter, options.shuffle, options.slice)
    predicted = [task for task in tasks if task.id in patches]
    graded = tasks if options.check else predicted
    warnings = [] if options.cluster else planning.check_runnable(graded, settings)
    if strays := sorted(patches.keys() - {task.id for task in known}):
        warnings.append(f"Predictions with no task: {len(strays)}, such as {strays[0]}.")
    if missing := len(tasks) - len(predicted):
        warnings.append(f"Tasks with no prediction, which count as not resolved: {missing}.")
    with planning.claiming(options.out) as out:
        entry = planning.graded_entry(out, options.dataset, tasks, settings, name, patches)
        return run_batch([entry], graded, out, options, warnings)
