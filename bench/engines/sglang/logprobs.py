"""SGLang scores a whole answer at once, as a prompt. Without token ids, its answers' logprobs are used instead."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from bench.engines.logprobs import (
    MOST_LOGPROBS,
    PENALTIES,
    Call,
    LogprobScorer,
    Scores,
    Untestable,
    Written,
    checked,
    switched_on,
)
from bench.engines.records import Request
from bench.engines.structure import at


def _ids(response: Any) -> Written:
    choice, extras = at(response, "choices", 0), at(response, "sglext")
    prompt = at(choice, "prompt_token_ids") or at(extras, "input_ids")
    tokens = at(choice, "token_ids") or at(choice, "response_token_ids") or at(extras, "output_ids", 0)
    return Written(prompt or (), tokens or (), response)


class SglangLogprobScorer(LogprobScorer):
    scores_others = measures_top_p_first = True
    usual_temperature = 0.8

    def _with_ids(self, request: Request) -> Call:
        path, body = self.unstreamed_call(request)
        in_chat = {"return_input_ids_in_sglext": True, "return_output_ids_in_sglext": True}
        return path, body | {"return_token_ids": True} | (in_chat if "messages" in body else {})

    @cached_property
    def _gives_ids(self) -> bool:
        content = {"messages": [{"role": "user", "content": "Say hello."}]} if self.chat else {"prompt": "One, two,"}
        written = _ids(self.fetch([self._with_ids(Request(content, {"temperature": 0.0}, 0, 2))])[0])
        return bool(written.prompt and written.tokens)

    def require_testable(self, settings: Mapping[str, Any]) -> None:
        if switched_on(settings, PENALTIES):
            raise Untestable("Requests with a penalty can't be tested on SGLang.")
        if not self._gives_ids:
            self.require_plain_logprobs(settings)

    def generation_call(self, request: Request) -> Call:
        return self._with_ids(request) if self._gives_ids else super().generation_call(request)

    def written(self, call: Call, response: Any) -> Written:
        return _ids(response) if self._gives_ids else super().written(call, response)

    def score(self, request: Request, written: Written, as_control: bool = False) -> Scores:
        if not self._gives_ids:
            return super().score(request, written)
        body = {
            "input_ids": [*written.prompt, *written.tokens],
            "sampling_params": {"max_new_tokens": 1, "temperature": 1.0},
            "return_logprob": True,
            "top_logprobs_num": MOST_LOGPROBS,
            "logprob_start_len": max(0, len(written.prompt) - 1),  # the first token that is listed has no score
        }
        rows = at(self.fetch([("/generate", body)])[0], "meta_info", "input_top_logprobs") or []
        rows = [{at(entry, 1): at(entry, 0) for entry in row or ()} for row in rows[-len(written.tokens) :]]
        return Scores(checked(rows, len(written.tokens)))
