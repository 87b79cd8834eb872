"""Builds from the events the conversation that the model is sent."""

from dataclasses import replace

from handrail.messages import Message, ToolCall
from handrail.runs.events import Event, Observed, Prepared, Replied, Restarted, Rewritten, Told


class History:
    def __init__(self) -> None:
        self._reset(())

    def _reset(self, opening: tuple[Message, ...]) -> None:
        self.messages = dict(enumerate(opening))  # by number; removed ones are absent
        self.settled = self._settled_before = self._count = len(opening)
        self.observations: list[int] = []
        self.originals: dict[int, str] = {}  # the texts that masking replaced, by message number
        self.rejections: list[range] = []  # each bad reply, with the complaint about it
        self._unanswered: list[ToolCall] = []

    def _add(self, message: Message) -> None:
        self.messages[self._count] = message
        self._count += 1

    def _answer(self, text: str, failed: bool) -> None:
        if self._unanswered:
            self._add(Message("tool", text, call_id=self._unanswered.pop(0).id, failed=failed))
        else:
            self._add(Message("user", text))

    def apply(self, event: Event) -> None:
        match event:
            case Prepared():
                self._reset(event.messages)
            case Replied(reply=reply):
                first = self._count
                self._add(Message("assistant", reply.text, reply.calls, reply.native))
                self._unanswered = list(reply.calls)
                if event.complaint:
                    for _ in range(max(1, len(reply.calls))):
                        self._answer(event.complaint, failed=True)
                    self.rejections.append(range(first, self._count))
            case Observed():
                self.observations.append(self._count)
                text = f"{event.text}\n{event.footer}" if event.footer else event.text
                self._answer(text, failed=event.exit_code != 0)
            case Told():
                self._add(Message("user", event.text))
            case Restarted():
                self._add(Message("user", event.news))
            case Rewritten():
                self._rewrite(event)

    def _rewrite(self, event: Rewritten) -> None:
        for number, text in event.replace.items():
            self.originals.setdefault(number, self.messages[number].text)
            self.messages[number] = replace(self.messages[number], text=text)
        for number in event.remove:
            del self.messages[number]
        if event.settled > self.settled:
            self._settled_before = self.settled
            self.settled = event.settled
        if event.drop_reasoning:
            for number, message in self.messages.items():
                if message.native:
                    self.messages[number] = replace(message, native=None)

    def request(self, cache_marks: bool = False) -> list[Message]:
        """The messages to send, with cache marks if they are wanted.

        One mark goes at the end, and one after the messages that later masking will not change. The
        previous such place is marked too. A provider looks only a little way back from a mark, and
        just after masking, the last valid cache entry is there.
        """
        if not cache_marks:
            return list(self.messages.values())
        marked = self.messages.copy()
        for end in (self._settled_before, self.settled, self._count):
            number = next((n for n in range(end - 1, -1, -1) if n in marked), None)
            if number is not None:
                marked[number] = replace(marked[number], cache_mark=True)
        return list(marked.values())
