"""vLLM scores a whole answer at once, as a prompt."""

from dataclasses import replace
from typing import Any

from bench.engines.records import Question
from bench.engines.settings import SETTINGS
from bench.engines.structure import at
from bench.engines.witness import MOST_LOGPROBS, Call, NoLogprobs, Scores, Witness, Written, checked

_NO_LOGITS = "The repetition penalty was left off: it divides a logit, which vLLM's logprobs don't show."


class VllmWitness(Witness):
    scores_others = True

    def settled(self, question: Question) -> Question:
        settings = {**SETTINGS, **self.defaults, **question.settings, "min_p_first": True}
        return replace(question, settings=self._without(settings, {"repetition_penalty": 1.0}, _NO_LOGITS), extra={})

    def writing(self, question: Question) -> Call:
        path, body = self.whole(question)
        return path, body | ({"tool_choice": "none"} if "tools" in body else {})  # so that no grammar applies

    def written(self, call: Call, response: Any) -> Written:
        choice = at(response, "choices", 0)
        prompt, tokens = at(response, "prompt_token_ids") or at(choice, "prompt_token_ids"), at(choice, "token_ids")
        if not (prompt and tokens):
            raise NoLogprobs("it gives no token ids")
        return Written(prompt, tokens, response)

    def score(self, question: Question, written: Written, otherwise: bool = False) -> Scores:
        whole = Question({"prompt": [*written.prompt, *written.tokens]}, {"temperature": 0.0}, 0, 1, is_exercise=True)
        path, body = self.whole(whole)
        (response,) = self.fetch([(path, body | {"prompt_logprobs": MOST_LOGPROBS})])
        rows = [
            {int(token): at(own, "logprob") for token, own in row.items() if (at(own, "rank") or 0) <= MOST_LOGPROBS}
            for row in (at(response, "choices", 0, "prompt_logprobs") or [])[len(written.prompt) :]
        ]
        return Scores(checked(rows, len(written.tokens)))
