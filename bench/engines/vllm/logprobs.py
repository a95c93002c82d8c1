"""vLLM scores a whole answer at once, as a prompt."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bench.engines.logprobs import (
    MOST_LOGPROBS,
    Call,
    LogprobScorer,
    NoLogprobs,
    RequestFailed,
    Scores,
    Untestable,
    Written,
    checked,
)
from bench.engines.records import Request
from bench.engines.structure import at


class VllmLogprobScorer(LogprobScorer):
    scores_others = True
    usual_temperature = 0.8
    _listed = MOST_LOGPROBS  # or its --max-logprobs, once it has said that

    def require_testable(self, settings: Mapping[str, Any]) -> None:
        if settings["repetition_penalty"] != 1:
            raise Untestable("The repetition penalty can't be tested on vLLM, whose logprobs don't show the logits.")

    def resolved(self, request: Request) -> Request:
        return super().resolved(replace(request, settings={**request.settings, "min_p_first": True}))

    def generation_call(self, request: Request) -> Call:
        path, body = self.unstreamed_call(request)
        return path, body | ({"tool_choice": "none"} if "tools" in body else {})  # so that no grammar applies

    def written(self, call: Call, response: Any) -> Written:
        choice = at(response, "choices", 0)
        prompt, tokens = at(response, "prompt_token_ids") or at(choice, "prompt_token_ids"), at(choice, "token_ids")
        if not (prompt and tokens):
            raise NoLogprobs("it gives no token ids")
        return Written(prompt, tokens, response)

    def score(self, request: Request, written: Written, as_control: bool = False) -> Scores:
        as_prompt = Request(
            {"prompt": [*written.prompt, *written.tokens]}, {"temperature": 0.0}, 0, 1, is_exercise=True
        )
        path, body = self.unstreamed_call(as_prompt)
        try:
            (response,) = self.fetch([(path, body | {"prompt_logprobs": self._listed})])
        except RequestFailed as failed:
            allowed = re.search(r"max allowed\D{0,3}(\d+)", failed.answer.detail)
            if not allowed or int(allowed[1]) >= self._listed:
                raise
            if (listed := int(allowed[1])) < 2:
                raise NoLogprobs(f"its --max-logprobs is {listed}") from None
            self._listed = listed
            self.limits[f"Its --max-logprobs is {listed}, so only the top {listed} tokens were checked."] = None
            return self.score(request, written)
        rows = [
            {int(token): at(top, "logprob") for token, top in row.items() if (at(top, "rank") or 0) <= self._listed}
            for row in (at(response, "choices", 0, "prompt_logprobs") or [])[len(written.prompt) :]
        ]
        return Scores(checked(rows, len(written.tokens)))
