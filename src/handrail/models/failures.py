"""Turns a server's error response into an exception that says whether to retry."""

import json
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from handrail.errors import ContextOverflow, PossibleOverflow, ProviderError
from handrail.secrets.excerpts import excerpt

_OVERFLOW = re.compile(
    "|".join(
        (
            r"(prompt|input) (is )?too long",  # Anthropic, Bedrock, Ollama
            r"exceed context limit",  # Anthropic, counting max_tokens
            r"input tokens exceed the configured limit",  # OpenAI
            r"maximum (context|prompt) length is",  # OpenAI, vLLM, OpenRouter, xAI
            r"longer than the (maximum model|model's context) length",  # vLLM, SGLang
            r"context length is only",  # vLLM
            r"exceeds? (the )?(model's )?(available |max |maximum )?context (size|length|window)",
            r"context size has been exceeded",  # llama.cpp
            r"input token count.* exceeds the maximum",  # Gemini
            r"exceeded model token limit",  # Kimi
            r"too large for model with \d+ maximum context length",  # Mistral
        )
    ),
    re.IGNORECASE,
)
_OVERFLOW_CODE = re.compile(r': ?"(context_length_exceeded|exceed_context_size_error)"')
_ABOUT_LENGTH = re.compile(r"(?<![a-z])(tokens?|context)(?![a-z])", re.IGNORECASE)
_OUT_OF_CREDIT = re.compile(
    r"insufficient_quota|credit balance is too low|credit_balance_exhausted"
    r"|_(spend|usage)_limit_(reached|exceeded)|your specified (workspace )?API usage limits"
)
# Ollama's and llama.cpp's words. Groq has a code.
_BAD_CALL = re.compile(r"error parsing tool call|failed to parse tool call|^XML syntax error", re.I)
_BAD_CALL_CODE = re.compile(r'"code": ?"tool_use_failed"')
# Gemini's and OpenRouter's fields; OpenAI's, Groq's and Azure's words.
_DELAY = re.compile(
    r'(?:"retryDelay": ?"|"retry_after_seconds": ?|(?:try again|retry) (?:in|after) )'
    r"(?:(\d+)h)?(?:(\d+)m(?!s))?(\d+(?:\.\d+)?)(ms|s| seconds?|(?=[,}]))",
    re.IGNORECASE,
)
_STATUSES = {
    r"rate_limit|throttling": 429,
    r"server_error|api_error|overloaded": 500,
    r"invalid|validation": 400,
}
_BAD_KEY = re.compile(r"API key not valid|pass a valid API key")  # Gemini says so with a 400
# llama.cpp says so with a 500, and OpenRouter with a 404.
_UNSUPPORTED = re.compile(r"not support|No endpoints found that support|requires --jinja")
_NO_STREAM = re.compile(
    r"tools with stream|\bstream(ing)?\b.* not (implemented|supported)|WithResponseStream", re.I
)
_NO_TOOLS = re.compile(r"support tool|tool choice requires|tools param requires")
_LONGEST_QUOTE = 400


class Transient(ProviderError):
    """A failure that is worth a retry."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait  # seconds, where the server asked


class Unanswered(Transient):
    """The request timed out, or its connection dropped. The provider may bill it all the same."""


class Unfinished(Transient):
    """A stream ended before its reply did, or could not be read."""


class BadCall(ProviderError):
    """The server could not read the call that the model wrote."""

    def __init__(self, reason: str, written: str) -> None:
        super().__init__(reason)
        self.written = written


class BadRequest(ProviderError):
    """The server objects to something in the request."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason

    def lasting(self) -> ProviderError:
        """The error to raise when no optional feature is to blame."""
        return (PossibleOverflow if _ABOUT_LENGTH.search(self.reason) else ProviderError)(str(self))


def from_response(
    status: int, body: str, headers: Mapping[str, str], url: str, advice_on_401: str
) -> ProviderError:
    reason = quote(body)
    message = f"{url} answered {status}: {reason}"
    if _BAD_CALL_CODE.search(body) or _BAD_CALL.search(reason):
        return BadCall(reason, _failed_generation(body))
    if status == 401 or (status == 400 and _BAD_KEY.search(body)):
        return ProviderError(f"{advice_on_401} {message}")
    # Only the server's own words count: the rest of the body may repeat the conversation.
    if status != 429 and (status == 413 or _OVERFLOW.search(reason) or _OVERFLOW_CODE.search(body)):
        return ContextOverflow(f"The prompt is too long for the model. {message}")
    # OpenRouter asks for a wait while requests on their way hold the rest of the credit.
    if status == 402 and (wait := _retry_after(headers)) is not None:
        return Transient(message, wait)
    if _OUT_OF_CREDIT.search(body):
        return ProviderError(message)
    should_retry = headers.get("x-should-retry")
    if should_retry != "true" and (
        status in (400, 422)
        or (status in (404, 500) and _UNSUPPORTED.search(reason))
        or _NO_STREAM.search(reason)
    ):
        hint = "The paper preset works without tool calls. " if _NO_TOOLS.search(reason) else ""
        if "/v1/responses" in reason:
            hint = "Try --set model.api=responses. "
        if re.search(r"(?i)workspace.?id|(tied|scoped) to a workspace", reason):
            hint = "Set ANTHROPIC_WORKSPACE_ID to the workspace that the key should use. "
        return BadRequest(hint + message, reason)
    may_pass = status in (408, 409, 429) or (status >= 500 and status != 501)
    if should_retry == "true" or (may_pass and should_retry != "false"):
        wait = _retry_after(headers)
        return Transient(message, _delay_in(body) if wait is None else wait)
    if status in (404, 405, 501):
        return ProviderError(f"Check the model's name and the base URL. {message}")
    return ProviderError(message)


def error_within(answer: dict[str, Any]) -> tuple[int, str] | None:
    """The status and body of a failure sent with 200, as OpenRouter and the Responses API may."""
    choices = answer.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices else {}
    error = answer.get("error")
    otherwise = 400
    if is_about_policy(answer):
        return None
    if choice.get("finish_reason") == "error" or answer.get("status") == "failed":
        error = error or choice.get("error") or "The reply ended in an error."
        otherwise = 500
    return (status_of(error, otherwise), json.dumps({"error": error})) if error else None


def is_about_policy(answer: dict[str, Any]) -> bool:
    """Whether the Responses API has refused to go on, and would do so again."""
    error = answer.get("error") if answer.get("status") == "failed" else None
    return isinstance(error, dict) and "policy" in str(error.get("code"))


def status_of(error: Any, otherwise: int) -> int:
    if not isinstance(error, dict):
        return otherwise
    if isinstance(code := error.get("code"), int) and code >= 400:
        return code
    kind = f"{code} {error.get('type')}"
    return next(
        (status for words, status in _STATUSES.items() if re.search(words, kind)), otherwise
    )


def quote(body: str) -> str:
    """The server's own words, as one short printable line."""
    try:
        text = _message(json.loads(body)) or body
    except ValueError:
        text = "an HTML page" if body.lstrip().startswith("<") else body
    line = " ".join(text.split())
    short = line if len(line) <= _LONGEST_QUOTE else excerpt(line, 0, _LONGEST_QUOTE) + "…"
    return "".join(filter(str.isprintable, short)) or "an empty body"


def _message(error: Any) -> str:
    if isinstance(error, list) and error:  # Gemini
        return _message(error[0])
    if not isinstance(error, dict):
        return error if isinstance(error, str) else ""
    said = _message(error.get("error") or error.get("message") or error.get("detail"))
    metadata = error.get("metadata")  # where OpenRouter puts the upstream provider's words
    if isinstance(metadata, dict) and isinstance(metadata.get("raw"), str):
        return f"{said}: {quote(metadata['raw'])}"
    return said


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "")
    try:
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif "GMT" in value:
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        else:
            seconds = float(value)
    except ValueError:
        return None
    return max(seconds, 0) if math.isfinite(seconds) else None


def _delay_in(body: str) -> float | None:
    if not (found := _DELAY.search(body)):
        return None
    hours, minutes, rest = (float(number or 0) for number in found.groups()[:3])
    return hours * 3600 + minutes * 60 + (rest / 1000 if found[4] == "ms" else rest)


def _failed_generation(body: str) -> str:
    try:
        return str(json.loads(body)["error"]["failed_generation"])
    except (ValueError, LookupError, TypeError):
        return ""
