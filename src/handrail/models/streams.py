"""Puts a stream's events together into the answer that the server would have sent whole."""

from abc import ABC, abstractmethod

from handrail.messages import Delta, Json

DONE: Json = {"type": "[DONE]"}  # stands for that line, which is no JSON


class Stream(ABC):
    def __init__(self) -> None:
        self.is_whole = False
        self.has_begun = False
        self.usage: Json = {}  # as far as the server has counted
        self.size = 0  # of the text, the reasoning and the arguments, in bytes
        self.pieces = 0  # that held any of those, or sealed reasoning; each is a token or more
        self._said: list[str] = []
        self._deltas: list[Delta] = []

    def add(self, event: Json) -> list[Delta]:
        """Takes in an event, and returns what it gives a person to read."""
        self.has_begun = True
        self._deltas = []
        self._add(event)
        return self._deltas

    @property
    def text(self) -> str:
        return "".join(self._said)

    @abstractmethod
    def answer(self) -> Json: ...

    @abstractmethod
    def _add(self, event: Json) -> None: ...

    def _count(self, text: str) -> None:
        self.size += len(text.encode("utf-8", "replace"))
        self.pieces += bool(text)

    def _say(self, text: str | None, is_reasoning: bool = False) -> None:
        if text:
            self._count(text)
            if not is_reasoning:
                self._said.append(text)
            self._deltas.append(Delta(text, is_reasoning))


class MessagesStream(Stream):
    def __init__(self) -> None:
        super().__init__()
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}

    def answer(self) -> Json:
        blocks = [
            block | {"input": arguments} if (arguments := block.pop("partial_json", "")) else block
            for block in self._blocks.values()
        ]
        return self._message | {"content": blocks, "usage": self.usage}

    def _add(self, event: Json) -> None:
        match event["type"]:
            case "message_start":
                self._message = event["message"]
                self.usage = self._message.get("usage") or {}
            case "content_block_start":
                block = event["content_block"]
                if block["type"] == "thinking" and self._blocks:
                    self._deltas.append(Delta("\n\n", is_reasoning=True))
                self._blocks[event["index"]] = block
                self._say(block.get("thinking"), is_reasoning=True)
                self._say(block.get("text"))
            case "content_block_delta":
                block = self._blocks[event["index"]]
                delta = event["delta"]
                for key in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                    block[key] = (block.get(key) or "") + delta[key]
                self._say(delta.get("thinking"), is_reasoning=True)
                self._say(delta.get("text"))
                self._count(delta.get("partial_json", ""))
                self.pieces += bool(delta.get("signature"))
            case "message_delta":
                self._message |= event["delta"]
                self.usage |= _present(event.get("usage"))  # the counts are totals so far
                self.is_whole = bool(self._message.get("stop_reason"))
            case "message_stop":
                self.is_whole = True


class ResponsesStream(Stream):
    def __init__(self) -> None:
        super().__init__()
        self._response: Json = {}
        self._items: list[Json] = []

    def answer(self) -> Json:
        return self._response | {"output": self._response.get("output") or self._items}

    def _add(self, event: Json) -> None:
        match event.get("type", "").removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                self._say(event["delta"])
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self._say(event["delta"], is_reasoning=True)
            case "reasoning_summary_part.added" if self.size:
                self._deltas.append(Delta("\n\n", is_reasoning=True))
            case "output_item.done":
                self._items.append(event["item"])
                self.pieces += bool(event["item"].get("encrypted_content"))
            case "completed" | "incomplete" | "failed":
                self._response = event["response"]
                self.usage = self._response.get("usage") or {}
                self.is_whole = True
            case _ if isinstance(event.get("delta"), str):
                self._count(event["delta"])


class ChatStream(Stream):
    def __init__(self) -> None:
        super().__init__()
        self._answer: Json = {}
        self._choice: Json = {}
        self._message: Json = {}
        self._calls: list[Json] = []

    def answer(self) -> Json:
        choice = self._choice | {"message": self._message | {"tool_calls": self._calls}}
        return self._answer | {"choices": [choice], "usage": self.usage}

    def _add(self, event: Json) -> None:
        if event is DONE:  # Snowflake gives no finish_reason
            self.is_whole = True
            return
        self._answer |= event
        choice: Json = next((c for c in event.get("choices") or () if not c.get("index")), {})
        # Kimi counts in the choice, and Groq in a field of its own.
        usage = event.get("usage") or choice.get("usage") or event.get("x_groq", {}).get("usage")
        self.usage = usage or self.usage
        if choice.get("finish_reason"):
            self._choice = choice
            self.is_whole = True
        delta = _present(choice.get("delta") or choice.get("message"))
        for call in delta.pop("tool_calls", ()):
            self._add_call(_present(call))
        for detail in delta.pop("reasoning_details", ()):
            self._add_detail(_present(detail))
            if not delta.get("reasoning"):
                self.pieces += any(map(detail.get, ("text", "summary", "data")))
        if isinstance(parts := delta.get("content"), list):  # Mistral
            delta["content"] = "".join(part["text"] for part in parts if part["type"] == "text")
        _extend(self._message, delta, "content", "refusal", "reasoning_content", "reasoning")
        self._say(delta.get("reasoning_content") or delta.get("reasoning"), is_reasoning=True)
        self._say(delta.get("content") or delta.get("refusal"))

    def _add_call(self, part: Json) -> None:
        """Gemini gives no index, and Ollama has given every call the same one."""
        function = _present(part.pop("function", None))
        if not isinstance(function.get("arguments", ""), str):
            self._calls.append(part | {"function": function})
            return
        same = [call for call in self._calls if part.get("index") in (None, call.get("index"))]
        call = same[-1] if same else None
        if call and function.get("name") and call["function"].get("name"):
            repeats = part["id"] == call.get("id") if part.get("id") else "index" in part
            call = call if repeats else None
        if call is None:
            self._calls.append(call := {"function": {}})
        call.update({key: value for key, value in part.items() if not call.get(key)})
        _extend(call["function"], {k: v for k, v in function.items() if v}, "arguments")
        self._count(function.get("arguments", ""))

    def _add_detail(self, part: Json) -> None:
        """OpenRouter sends a block of reasoning in pieces, and its signature last."""
        details = self._message.setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        continues = all(last.get(key) == part.get(key) for key in ("type", "index"))
        if details and continues and "data" not in part and not last.get("signature"):
            _extend(last, part, "text", "summary")
        else:
            details.append(part)


def _present(fields: Json | None) -> Json:
    return {key: value for key, value in (fields or {}).items() if value is not None}


def _extend(whole: Json, part: Json, *texts: str) -> None:
    """The fields named in `texts` are appended to. Any other is replaced."""
    for key, value in part.items():
        whole[key] = whole.get(key, "") + value if key in texts else value
