"""llama-server scores one token at a time on a cached prompt. A request for one token is never drafted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bench.engines.logprobs import (
    FILTERS,
    PENALTIES,
    Call,
    Logprobs,
    LogprobScorer,
    NoLogprobs,
    Scores,
    Token,
    Untestable,
    Written,
    checked,
    require_known_samplers,
)
from bench.engines.records import Request
from bench.engines.settings import ORDERS, SETTINGS
from bench.engines.structure import at

_LISTED, _MOST_LISTED, _PAST_TOP_K = 64, 256, 24  # how many top logprobs to ask for
_PENALTY_FIELDS = ("repeat_penalty", "presence_penalty", "frequency_penalty", "repeat_last_n")
_LAST, _FIRST = ["penalties", *FILTERS, "temperature"], ["penalties", "temperature", *FILTERS]
_PROMPT_FIELDS = ("messages", "tools", "chat_template_kwargs", "prompt")
# If the token that it samples is part of a character, it fails or gives no logprobs. So it is forced to sample a
# word. The logprobs that it returns are from before that bias.
_FORCE_A_WORD = {"samplers": ["top_k"], "top_k": 1, "logit_bias": [[" the", 1000.0]]}


def _row(response: Any) -> Logprobs:
    entry = at(response, "completion_probabilities", 0)
    after = {at(top, "id"): math.log(at(top, "prob") or 1e-45) for top in at(entry, "top_probs") or ()}
    return after or {at(top, "id"): at(top, "logprob") for top in at(entry, "top_logprobs") or ()}


class LlamaLogprobScorer(LogprobScorer):
    scores_others = has_rounding_control = True
    usual_temperature = 0.8

    def require_testable(self, settings: Mapping[str, Any]) -> None:
        """llama-server can score any settings."""

    def resolved(self, request: Request) -> Request:
        """Whatever a logged request leaves out comes from the server's flags, including the order of samplers."""
        fields = {**(self.defaults("messages" in request.content) or {}), **self.call(request)[1]}
        settings = dict(super().resolved(request).settings)
        if "samplers" in request.extra or "samplers" not in self.call(request)[1]:
            require_known_samplers(fields)
            if (order := [name for name in fields.get("samplers", _LAST) if name in _LAST]) not in (_LAST, _FIRST):
                raise Untestable("That choice or order of samplers can't be tested.")
            settings |= {"temperature_last": order == _LAST, "min_p_first": False}
        else:
            settings |= {name: bool(request.settings.get(name)) for name in ORDERS}
        return replace(request, settings=settings, extra={"repeat_last_n": fields.get("repeat_last_n", 0)})

    def generation_call(self, request: Request) -> Call:
        """Its chat endpoint gives no ids for drafted tokens, so the template is applied separately."""
        prompt = request.content.get("prompt")
        prompt = prompt or at(self.fetch([("/apply-template", {**request.content})])[0], "prompt")
        if isinstance(prompt, str):
            prompt = at(self.fetch([("/tokenize", {"content": prompt, "add_special": True})])[0], "tokens")
        body = {name: value for name, value in self.unstreamed_call(request)[1].items() if name not in _PROMPT_FIELDS}
        return "/completion", body | {"prompt": prompt, "n_predict": request.max_tokens, "return_tokens": True}

    def written(self, call: Call, response: Any) -> Written:
        if not isinstance(tokens := at(response, "tokens"), list):
            raise NoLogprobs("it gives no token ids")
        return Written(call[1]["prompt"], tokens, response)

    def _rows(self, prompts: Sequence[Sequence[Token]], fields: dict[str, Any], backwards: bool) -> list[Logprobs]:
        step = -1 if backwards else 1
        responses = self.fetch([("/completion", fields | {"prompt": prompt}) for prompt in prompts[::step]])
        rows = [*map(_row, responses[::step])]
        given = [*filter(None, rows)] or rows
        checked(given, len(given))
        return rows

    def score(self, request: Request, written: Written, as_control: bool = False) -> Scores:
        """The control scores the last token first. The answer is then processed as a prompt, with other rounding."""
        prompts = [[*written.prompt, *written.tokens[:count]] for count in range(len(written.tokens))]
        listed = min(max(_LISTED, request.settings["top_k"] + _PAST_TOP_K), _MOST_LISTED)
        one = {"n_predict": 1, "cache_prompt": True, "n_probs": listed, "backend_sampling": False, "mirostat": 0}
        one |= {"response_fields": ["completion_probabilities"]}
        raw = self._rows(prompts, one | _FORCE_A_WORD, as_control)
        if all(request.settings[name] == SETTINGS[name] for name in PENALTIES):
            return Scores(raw)
        # The repetition penalty divides a logit, which a logprob doesn't show, so only the server can apply it.
        body = self.call(request)[1]
        penalties = {name: body[name] for name in _PENALTY_FIELDS}
        penalties |= {"samplers": ["penalties"], "post_sampling_probs": True}
        return Scores(raw, self._rows(prompts, one | penalties, as_control))
