"""An OpenAI-compatible server as a judge."""

import collections
import contextlib
import dataclasses
import hashlib
import itertools
import json
import logging
import math
import os
import threading
import urllib.parse
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from rlx import hosts
from rlx.data import images
from rlx.data.prompts import Messages
from rlx.errors import InputError
from rlx.judges.cases import Answer, Request
from rlx.storage.local import LocalStore

logger = logging.getLogger("rlx")

_USUAL_KEY = "OPENAI_API_KEY"
_ONE_LABEL = 8  # Tokens, with room for punctuation.
_ALTERNATIVES = 20  # The most that the protocol allows.

Saved = dict[str, Any]
"""An answer as it is cached: its `text`, and as `tokens`, each with the log-probs of its rivals."""


@dataclasses.dataclass(frozen=True)
class EndpointSettings:
    concurrency: PositiveInt = 16  # Requests under way from each host.
    timeout: PositiveFloat = 120.0  # Seconds of silence, after which an attempt is given up.
    retries: NonNegativeInt = 6  # They wait 0.5 s, and twice as long each time up to 8 s.
    cache: str | None = "~/.cache/rlx/judges"


def is_endpoint(name: str) -> bool:
    return "http://" in name or "https://" in name


def split_address(name: str) -> tuple[str, str]:
    """`MODEL@URL`. No message repeats it, since it may hold a secret by mistake."""
    model, at, rest = name.partition("@http")
    try:
        url = urllib.parse.urlsplit(f"http{rest}")
        is_sound = at and model and "://" not in model and url.hostname and url.port != 0
    except ValueError:
        is_sound = False
    if not is_sound:
        raise InputError("Name an endpoint as MODEL@URL, such as qwen@http://localhost:8000/v1.")
    if url.username or url.password or url.query:
        raise InputError(
            "An endpoint's URL is stored with the run, so it may hold no password and no query. "
            f"Put the key in {_USUAL_KEY}."
        )
    return model, url.geturl().rstrip("/")


class _Result(NamedTuple):
    saved: Saved
    failure: str | None = None
    counts: Mapping[str, int] = {}


class Endpoint:
    """A `Backend`. Each host sends its share of the requests."""

    def __init__(self, name: str, settings: EndpointSettings) -> None:
        (self.model, self.url), self.settings = split_address(name), settings
        try:
            import openai
        except ImportError:
            raise InputError("A judge at an endpoint needs `pip install 'rlx[openai]'`.") from None
        self._openai, self._clients = openai, dict[str, Any]()
        self._cache = LocalStore(Path(settings.cache).expanduser()) if settings.cache else None
        self._has_answered, self._outages, self._lock = False, 0, threading.Lock()
        self._warned = False

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def __call__(
        self, asked: Sequence[Messages], request: Request, counts: collections.Counter[str]
    ) -> list[list[Answer]]:
        # A request for each sample, since not every server takes `n`.
        bodies = [self._body(own, request, n) for own in asked for n in range(request.samples)]
        mine, self._outages = hosts.share(range(len(bodies))), 0
        pool = ThreadPoolExecutor(self.settings.concurrency)
        with hosts.failing_together(), contextlib.ExitStack() as cleanup:
            cleanup.callback(pool.shutdown, wait=False, cancel_futures=True)
            client = self._client(request.key_variable)
            found = pool.map(lambda n: self._fetch(client, bodies[n], request), mine)
            results = dict(zip(mine, found, strict=True))
        answers = []
        for result in hosts.merge(results).values():
            counts.update(result.counts)
            answers.append(_as_answer(result, request))
        return [answers[n : n + request.samples] for n in range(0, len(answers), request.samples)]

    def _body(self, messages: Messages, request: Request, sample: int) -> dict[str, Any]:
        limit = (1 if request.soft else _ONE_LABEL) if request.direct else request.max_tokens
        body = {
            "model": self.model,
            "messages": list(map(_with_images, messages)),
            "max_tokens": limit,
            "temperature": request.temperature,
        }
        if request.temperature:  # It also keeps a question's samples apart in the cache.
            body["seed"] = (request.lasting_seed * 1009 + sample) % 2**31
        if request.soft:
            body |= {"logprobs": True, "top_logprobs": _ALTERNATIVES}
        return {name: x for name, x in (body | dict(request.extra)).items() if x is not None}

    def _client(self, variable: str) -> Any:
        if variable not in self._clients:
            key = os.environ.get(variable, "").strip()
            if not key and variable != _USUAL_KEY:
                raise InputError(f"The environment variable {variable} holds no key.")
            if not (key.isascii() and key.isprintable()):
                raise InputError(f"The key in {variable} has characters that no header can hold.")
            # A server of your own may need no key, but the client wants one.
            self._clients[variable] = self._openai.OpenAI(
                base_url=self.url,
                api_key=key or "rlx-has-no-key",
                timeout=self.settings.timeout,
                max_retries=self.settings.retries,
            )
        return self._clients[variable]

    def _fetch(self, client: Any, body: dict[str, Any], request: Request) -> _Result:
        digest = hashlib.sha256(json.dumps([self.url, body], sort_keys=True).encode()).hexdigest()
        name = f"{digest[:2]}/{digest}.json"
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # Then it asks again.
            if self._cache and (stored := self._cache.read(name)):
                return _Result(_checked(json.loads(stored)), counts={"judge/cached": 1})
        if self._outages >= self.settings.concurrency:  # The rest would each wait as long.
            return _Result({}, f"{self.url} is not answering")
        whole = not (request.direct and request.soft)  # Or else the first token is enough.
        result = self._send(client, body, whole)
        is_sound = not result.failure and (not whole or request.is_readable(result.saved["text"]))
        if self._cache and is_sound:
            try:
                self._cache.write(name, json.dumps(result.saved).encode())
            except OSError as error:
                if not self._warned:
                    logger.warning("The judge's answers cannot be cached: %s", error)
                self._warned = True
        return result

    def _send(self, client: Any, body: dict[str, Any], whole: bool) -> _Result:
        openai, named = self._openai, {name: body[name] for name in ("model", "messages")}
        try:
            create = client.chat.completions.with_raw_response.create
            content = create(**named, extra_body=body).content
        except openai.APIError as error:
            status = getattr(error, "status_code", None)
            said = str(error)
            if isinstance(error, openai.APIStatusError):
                with contextlib.suppress(RuntimeError):  # Its body may not have been read.
                    said = f"{status} {error.response.text}"
            said = " ".join(said.replace(client.api_key, "[key]").split())[:300]
            if status in (401, 403, 404) and not self._has_answered:
                raise InputError(f"{self.url} refuses to serve {self.model}. {said}") from None
            with self._lock:
                self._outages += status is None or status == 429 or status >= 500
            return _Result({}, f"{self.url} failed: {said}")
        self._has_answered, self._outages = True, 0
        try:
            return _read(json.loads(content), "logprobs" in body, whole)
        except (ValueError, LookupError, TypeError, AttributeError):
            return _Result({}, f"{self.url} sent something that is no chat completion")


def _read(response: Mapping[str, Any], soft: bool, whole: bool) -> _Result:
    choice, usage = response["choices"][0], response.get("usage") or {}
    counts = {
        "judge/read_tokens": int(usage.get("prompt_tokens") or 0),
        "judge/written_tokens": int(usage.get("completion_tokens") or 0),
    }
    tokens = [
        [each["token"], [[x["token"], x["logprob"]] for x in each.get("top_logprobs") or [each]]]
        for each in (choice.get("logprobs") or {}).get("content") or []
    ]
    saved = _checked({"text": choice["message"].get("content") or "", "tokens": tokens})
    reason = choice.get("finish_reason")
    if reason not in ("stop", None) and (whole or reason != "length"):
        return _Result(saved, f"the judge's answer was cut off ({reason})", counts)
    if soft and not tokens:
        return _Result(saved, "the server gave no log-probs, which a soft judge needs", counts)
    if whole and not saved["text"].strip():
        return _Result(saved, "the judge's answer was empty", counts)
    return _Result(saved, None, counts)


def _checked(saved: Saved) -> Saved:
    texts = [saved["text"], *(t for own, rivals in saved["tokens"] for t in (own, *dict(rivals)))]
    logprobs = [x for _, rivals in saved["tokens"] for _, x in rivals]
    if not all(isinstance(t, str) for t in texts) or any(math.isnan(x) for x in logprobs):
        raise TypeError("A text is no text, or a log-prob no number.")
    return saved


def _as_answer(result: _Result, request: Request) -> Answer:
    text, tokens = result.saved.get("text", ""), result.saved.get("tokens", [])
    if result.failure or not request.soft:
        return Answer(text, failure=result.failure)
    places = {label.casefold(): n for n, label in enumerate(request.labels)}
    chances = np.zeros((len(tokens), len(places)))
    for row, (_, rivals) in zip(chances, tokens, strict=True):
        for token, logprob in rivals:
            if (n := places.get(token.strip().casefold())) is not None:
                row[n] += math.exp(min(logprob, 0))
    # The tokens may spell more than the text, such as hidden reasoning or the end of the turn.
    pieces = [token for token, _ in tokens]
    spelt, ending = "".join(pieces), text.strip()[-32:]
    if (end := spelt.rfind(ending)) < 0:
        return Answer(text, failure="the server's log-probs are not those of its text")
    starts = [0, *itertools.accumulate(map(len, pieces))][:-1]
    return Answer(spelt[: end + len(ending)], starts, chances)


def _with_images(message: dict[str, Any]) -> dict[str, Any]:
    """They are sent as they are seen, since a server may ignore EXIF and transparency."""
    if not images.pictures_in(message["content"]):
        return message
    parts = [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": images.data_address(part.open())}}
        for part in images.split(message["content"])
    ]
    return message | {"content": parts}
