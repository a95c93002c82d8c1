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

_LISTED, _MOST_LISTED, _PAST_TOP_K = 64, 256, 24
_PENALTY_FIELDS = ("repeat_penalty", "presence_penalty", "frequency_penalty", "repeat_last_n")
_LAST, _FIRST = ["penalties", *FILTERS, "temperature"], ["penalties", "temperature", *FILTERS]
_OF_A_PROMPT = ("messages", "tools", "chat_template_kwargs", "prompt")
# Where its own token is part of a character, it fails or gives no logprobs. Those are from before any bias.
_SAYS_A_WORD = {"samplers": ["top_k"], "top_k": 1, "logit_bias": [[" the", 1000.0]]}


def _row(response: Any) -> Logprobs:
    entry = at(response, "completion_probabilities", 0)
    after = {at(own, "id"): math.log(at(own, "prob") or 1e-45) for own in at(entry, "top_probs") or ()}
    return after or {at(own, "id"): at(own, "logprob") for own in at(entry, "top_logprobs") or ()}


class LlamaLogprobScorer(LogprobScorer):
    scores_others = can_round_otherwise = True
    usual_temperature = 0.8

    def require_testable(self, settings: Mapping[str, Any]) -> None:
        """It scores any of them."""

    def settled(self, question: Request) -> Request:
        """What a logged request leaves out comes from the server's flags, down to the samplers and their order."""
        fields = {**(self.defaults("messages" in question.content) or {}), **self.call(question)[1]}
        settings = dict(super().settled(question).settings)
        if "samplers" in question.extra or "samplers" not in self.call(question)[1]:
            require_known_samplers(fields)
            if (order := [name for name in fields.get("samplers", _LAST) if name in _LAST]) not in (_LAST, _FIRST):
                raise Untestable("That choice or order of samplers can't be tested.")
            settings |= {"temperature_last": order == _LAST, "min_p_first": False}
        else:
            settings |= {name: bool(question.settings.get(name)) for name in ORDERS}
        return replace(question, settings=settings, extra={"repeat_last_n": fields.get("repeat_last_n", 0)})

    def writing(self, question: Request) -> Call:
        """Its chat endpoint gives no ids for drafted tokens, so its own template is applied first."""
        prompt = question.content.get("prompt")
        prompt = prompt or at(self.fetch([("/apply-template", {**question.content})])[0], "prompt")
        if isinstance(prompt, str):
            prompt = at(self.fetch([("/tokenize", {"content": prompt, "add_special": True})])[0], "tokens")
        body = {name: own for name, own in self.whole(question)[1].items() if name not in _OF_A_PROMPT}
        return "/completion", body | {"prompt": prompt, "n_predict": question.max_tokens, "return_tokens": True}

    def written(self, call: Call, response: Any) -> Written:
        if not isinstance(tokens := at(response, "tokens"), list):
            raise NoLogprobs("it gives no token ids")
        return Written(call[1]["prompt"], tokens, response)

    def _rows(self, prompts: Sequence[Sequence[Token]], fields: dict[str, Any], backwards: bool) -> list[Logprobs]:
        step = -1 if backwards else 1
        responses = self.fetch([("/completion", fields | {"prompt": own}) for own in prompts[::step]])
        rows = [*map(_row, responses[::step])]
        given = [*filter(None, rows)] or rows
        checked(given, len(given))
        return rows

    def score(self, question: Request, written: Written, otherwise: bool = False) -> Scores:
        """`otherwise` goes backwards, so that the whole answer is read in wide steps, as a prompt is."""
        prompts = [[*written.prompt, *written.tokens[:count]] for count in range(len(written.tokens))]
        listed = min(max(_LISTED, question.settings["top_k"] + _PAST_TOP_K), _MOST_LISTED)
        one = {"n_predict": 1, "cache_prompt": True, "n_probs": listed, "backend_sampling": False, "mirostat": 0}
        one |= {"response_fields": ["completion_probabilities"]}
        raw = self._rows(prompts, one | _SAYS_A_WORD, otherwise)
        if all(question.settings[name] == SETTINGS[name] for name in PENALTIES):
            return Scores(raw)
        # The repetition penalty divides a logit, which a logprob doesn't show, so only the server can apply it.
        body = self.call(question)[1]
        own = {name: body[name] for name in _PENALTY_FIELDS} | {"samplers": ["penalties"], "post_sampling_probs": True}
        return Scores(raw, self._rows(prompts, one | own, otherwise))
