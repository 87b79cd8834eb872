"""Bills the input of recorded mini-swe-agent runs under each history policy.

    python -m benchmarks.caching DATA/runs/mini-gemini3pro.tar.xz

The actions are held fixed: a real model might act otherwise once outputs are hidden from it.
History, masking and the placing of cache marks are the product's own code. The provider is a
model of its documented rules, with four characters to a token and no entry ever expiring.
"""

import argparse
import json
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from handrail.agent.masking import Masking
from handrail.config.agent import AgentSettings
from handrail.config.model import Prices
from handrail.config.settings import load_settings
from handrail.messages import Message, Reply
from handrail.runs.events import Observed, Prepared, Replied
from handrail.runs.state import History
from handrail.sandbox.launcher import OUTPUTS_INSIDE

SMALLEST_ENTRY = 1024  # tokens


@dataclass(frozen=True)
class Provider:
    name: str
    read: float
    write: float
    look_back: int | None  # blocks searched before a mark; None where caching is automatic
    binds_reasoning: bool = False


PROVIDERS = [
    Provider("Anthropic, reads 0.1, writes 1.25", 0.1, 1.25, 20),
    Provider("Anthropic, reads 0.05, bound reasoning", 0.05, 1.25, 20, binds_reasoning=True),
    Provider("OpenAI before GPT-5.6, reads 0.1, writes 1", 0.1, 1, None),
    Provider("OpenAI from GPT-5.6, reads 0.1, writes 1.25", 0.1, 1.25, 0),
]


class Cache:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._entries: set[int] = set()

    def bill(self, messages: list[Message]) -> float:
        provider = self._provider
        ends = list(accumulate(len(message.text) / 4 for message in messages))
        prefixes = list(accumulate((m.text for m in messages), lambda *p: hash(p), initial=0))[1:]
        marks = [n for n, message in enumerate(messages) if message.cache_mark]
        assert len(marks) <= 4
        if provider.look_back is None:
            marks = searched = list(range(len(messages)))
        elif provider.look_back:
            # A turn of tool use is three blocks in two messages.
            reach = provider.look_back * 2 // 3
            searched = [n for mark in marks for n in range(max(0, mark - reach), mark + 1)]
        else:  # entries are written at marks only, and the longest that matches is read
            searched = list(range(len(messages)))
        read = max((ends[n] for n in searched if prefixes[n] in self._entries), default=0)
        marks = [n for n in marks if ends[n] >= SMALLEST_ENTRY]
        self._entries.update(prefixes[n] for n in marks)
        written = max([read, *(ends[n] for n in marks)]) - read
        return read * provider.read + written * provider.write + ends[-1] - read - written


def requests(
    run: list[dict], settings: AgentSettings, provider: Provider
) -> Iterator[list[Message]]:
    prices = Prices(input=1, output=1, cached=provider.read, written=provider.write)
    masking = Masking(
        settings, prices, None, provider.binds_reasoning, lambda n: f"{OUTPUTS_INSIDE}/{n}.txt"
    )
    history = History()
    history.apply(Prepared(root="", messages=tuple(Message(*m) for m in run[:2])))
    for role, text in run[2:]:
        if role != "assistant":
            history.apply(Observed(step=0, text=text, exit_code=0))
            continue
        if rewrite := masking.before_request(history):
            history.apply(rewrite)
        yield history.request(cache_marks=True)
        history.apply(Replied(step=0, reply=Reply(text)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    runs = []
    with tarfile.open(parser.parse_args().archive) as archive:
        for member in archive:
            if member.name.endswith(".traj.json"):
                messages = json.load(archive.extractfile(member))["messages"]
                runs.append([(m["role"], m["content"] or "") for m in messages])
    default, paper = load_settings("default").agent, load_settings("paper").agent
    policies = [default.model_copy(update={"history": "full"}), paper, default]
    print(f"{len(runs)} runs. Billed input, with cached full history as 1:\n")
    print(
        "| Provider's rules | Last 5, cached | `default` | `default` / last 5 |\n|---|---|---|---|"
    )
    for provider in PROVIDERS:
        full, last, ours = (
            sum(sum(map(Cache(provider).bill, requests(run, policy, provider))) for run in runs)
            for policy in policies
        )
        print(f"| {provider.name} | {last / full:.2f} | {ours / full:.3f} | {ours / last:.3f} |")


if __name__ == "__main__":
    main()
