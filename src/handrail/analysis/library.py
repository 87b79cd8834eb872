"""Finds and reads the runs under some paths, with their verdicts, and follows their changes."""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from handrail.analysis.readers.formats import read_transcript, reading
from handrail.analysis.summary import RUNNING, Summary
from handrail.analysis.transcript import Transcript
from handrail.analysis.verdicts import (
    VERDICT_FILES,
    Verdicts,
    folders_up_to_batch,
    head_and_tail,
    is_named_as_run,
    read_verdicts,
    trial_folder,
    verdict_files,
)
from handrail.errors import InputError
from handrail.runs.log import LOG_NAME, attempt_folders, is_being_written

_SIGNATURE = re.compile(rb'"(schema_version": ?"ATIF-|trajectory_format": ?"mini-swe-agent)')
_RUN_PARTS = ("patch.diff", "result.json", "checkpoints")
_Stamp = tuple[int, int]


@dataclass
class _Loaded:
    """What was read from a file. It is used until the file changes."""

    stamp: _Stamp
    run: Summary | None = None
    verdicts: Verdicts | None = None  # for a run, those that it was given
    problem: str | None = None


class Library:
    def __init__(
        self,
        paths: Sequence[Path],
        gold: Mapping[str, str] | None = None,
        results: Path | None = None,
    ) -> None:
        """`gold` holds patches by task. `results` overrides the verdicts beside the runs."""
        self._paths = [Path(os.path.abspath(path.expanduser())) for path in paths]
        for given, path in zip(paths, self._paths, strict=True):
            if not path.exists():
                raise InputError(f"{given} does not exist")
        self.gold = gold or {}
        self._results_file = results = results and results.expanduser()
        self._results = results and read_verdicts(results)
        if results and not self._results:
            raise InputError(
                f"{results} holds no verdicts: it needs resolved_ids or resolved, or lines that "
                "each have an id and a status"
            )
        # Names start from the folder that holds all that was given.
        folders = (p.parent if p.is_file() else p for p in self._paths)
        self._top = Path(os.path.commonpath([*folders]))
        self._seen: dict[Path, _Loaded] = {}
        self._reports: dict[Path, _Loaded] = {}
        self._folders: dict[Path, list[Verdicts]] = {}
        self._unlisted: list[str] = []
        self.runs: dict[str, Summary] = {}

    @property
    def skipped(self) -> list[str]:
        """What could not be read, in a sentence each."""
        seen = (*self._seen.values(), *self._reports.values())
        verdicts = (self._results, *(each.verdicts for each in self._reports.values()))
        problems = [each.problem for each in (*seen, *verdicts) if each and each.problem]
        return [*dict.fromkeys([*self._unlisted, *problems])]

    def refresh(self, progress: Callable[[int], None] = lambda count: None) -> bool:
        """Read what is new or has changed. Returns whether anything has."""
        self._folders = {}
        self._unlisted = []
        seen: dict[Path, _Loaded] = {}
        for file in self._files():
            seen[file] = self._load(file)
            progress(len(seen))
        runs = {each.run.id: each.run for each in seen.values() if each.run}
        changed = runs != self.runs  # a run that was read again is another object
        self._seen = seen
        self.runs = runs
        return changed

    def transcript(self, run: Summary) -> Transcript:
        transcript = read_transcript(Path(run.path))
        transcript.task_id = run.task
        transcript.resolved = run.resolved
        return transcript

    def is_tampered(self, run: Summary) -> bool:
        """Whether its grader found that the patch interferes with its tests."""
        sources = [self._results, *self._sources(Path(run.path), run.task)]
        return any(run.task in each.tampered for each in sources if each)

    def stamp(self, run: Summary) -> str:
        """A version that changes whenever the run's files do."""
        return "-".join(map(str, _stamp(Path(run.path))))

    def inputs(self) -> Iterator[Path]:
        """The files and folders that the runs and their verdicts come from."""
        yield from self._reports
        if self._results_file:
            yield self._results_file
        yield from (path for path in self._paths if not path.is_dir())
        for file in self._seen:
            yield file
            if file.name == LOG_NAME:
                yield from map(file.with_name, _RUN_PARTS)

    def _files(self) -> Iterator[Path]:
        found = set()
        for path in self._paths:
            for file in self._walk(path) if path.is_dir() else [path]:
                # A shell's `*` brings in reports with the runs.
                if file.name not in VERDICT_FILES and (real := os.path.realpath(file)) not in found:
                    found.add(real)
                    yield file

    def _walk(self, top: Path) -> Iterator[Path]:
        def unlisted(error: OSError) -> None:
            self._unlisted.append(f"cannot read {error.filename}: {error.strerror}")

        visited = set()
        for name, folders, files in os.walk(top, onerror=unlisted, followlinks=True):
            folder = Path(name)
            real = os.path.realpath(name)
            # Harbor keeps an agent's own logs beside the same run in ATIF.
            in_trial = folder.name == "agent" and "trajectory.json" in files
            if real in visited or in_trial or LOG_NAME in files:
                folders.clear()
                files = [] if real in visited else ["trajectory.json" if in_trial else LOG_NAME]
            visited.add(real)
            folders[:] = sorted((f for f in folders if not f.startswith(".")), key=_natural)
            paths = (folder / file for file in sorted(files, key=_natural) if file[:2] != "._")
            yield from filter(_is_run, paths)

    def _load(self, file: Path) -> _Loaded:
        earlier = self._seen.get(file)
        stamp = _stamp(file)
        if earlier and earlier.stamp == stamp:
            run = earlier.run
            if not run or (
                earlier.verdicts == self._verdict(file, run.task)
                and (run.stop != RUNNING or is_being_written(file))
            ):
                return earlier
        try:
            live = file.name == LOG_NAME and is_being_written(file)
            transcript = read_transcript(file)
            verdict = self._verdict(file, transcript.task_id)
            transcript.task_id = verdict.task or transcript.task_id
            if verdict.others is not None:
                transcript.resolved = verdict.others
            with reading(file):
                run = self._summarise(file, transcript)
        except InputError as error:
            # Other agents rewrite their file at every step, so it may be whole again soon.
            return _Loaded(stamp, earlier.run if earlier else None, problem=str(error))
        if live:
            run.stop = RUNNING
        return _Loaded(stamp, run, verdict)

    def _summarise(self, file: Path, transcript: Transcript) -> Summary:
        task = transcript.task_id
        *_, batch = folders_up_to_batch(file, task)
        inside = batch != self._top and batch.is_relative_to(self._top)
        own_name = file.parent.name if file.name in (LOG_NAME, "trajectory.json") else file.name
        return Summary(
            transcript,
            self.gold.get(task or ""),
            id=_run_id(file, transcript),
            path=str(file),
            name=task or re.sub(r"(\.traj|\.atif)?(\.json)?$", "", own_name),
            group=str(batch.relative_to(self._top)) if inside else batch.name,
        )

    def _verdict(self, file: Path, task: str | None) -> Verdicts:
        """The verdict of one run, from the nearest file that has it."""
        if not task and not trial_folder(file):
            return Verdicts()
        sources = list(self._sources(file, task))
        named = next((source.task for source in sources if source.task), None)
        if not (task := named or task):
            return Verdicts()
        answers = (source.of(task) for source in (self._results, *sources) if source)
        return Verdicts(others=next((a for a in answers if a is not None), None), task=named)

    def _sources(self, log: Path, task: str | None) -> Iterator[Verdicts]:
        """The verdicts in each folder from the run's own up to its batch's."""
        for folder in folders_up_to_batch(log, task):
            if folder not in self._folders:
                self._folders[folder] = []
                with contextlib.suppress(OSError):
                    self._folders[folder] += filter(None, map(self._report, verdict_files(folder)))
            yield from self._folders[folder]

    def _report(self, file: Path) -> Verdicts | None:
        stamp = _stamp(file)
        if file not in self._reports or self._reports[file].stamp != stamp:
            try:
                self._reports[file] = _Loaded(stamp, verdicts=read_verdicts(file))
            except InputError as error:
                self._reports[file] = _Loaded(stamp, problem=str(error))
        return self._reports[file].verdicts


def _run_id(file: Path, run: Transcript) -> str:
    """The same whatever else is shown, and another once a new run has taken the folder."""
    return hashlib.sha256(os.fsencode(f"{file.resolve()} {run.started}")).hexdigest()[:10]


def _stamp(file: Path) -> _Stamp:
    try:
        status = file.stat()
        # The patch is written just after the log's last line.
        has_patch = file.name == LOG_NAME and file.with_name("patch.diff").exists()
        # A run of several attempts grows in their logs.
        attempts = attempt_folders(file.parent) if file.name == LOG_NAME else []
        size = status.st_size + sum((each / LOG_NAME).stat().st_size for each in attempts)
    except OSError:
        return 0, 0
    return status.st_mtime_ns + has_patch, size


def _is_run(file: Path) -> bool:
    if file.name == LOG_NAME or is_named_as_run(file.name):
        return True
    return file.suffix == ".json" and bool(_SIGNATURE.search(head_and_tail(file)))


def _natural(name: str) -> list[str]:
    """A sort key that puts run2 before run10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
