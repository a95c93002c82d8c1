"""The settings and lengths of a log's requests, counted as they stream past."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise

from bench.prompts.prompt import Prompt

Settings = tuple[tuple[str, float], ...]
_MOST_SETTINGS = 10_000  # a log of random settings must not fill the memory
_TEMPERATURES_SHOWN, _FIELDS_SHOWN = 5, 12


class Mix:
    def __init__(self) -> None:
        self.settings: Counter[Settings] = Counter()
        self.lengths: defaultdict[tuple[str, str], Counter[int]] = defaultdict(Counter)  # by label and unit
        self.fields: Counter[str] = Counter()  # other than the sampling settings
        self.raw = self.answers = self.calls = self.in_conversations = 0
        self._conversations: set[str] = set()
        self._starts, self._ends = array("d"), array("d")

    def counted(self, prompt: Prompt) -> Prompt:
        settings = tuple(sorted([pair for pair in prompt.sampling.items() if pair[0] != "seed"]))
        if settings in self.settings or len(self.settings) < _MOST_SETTINGS:
            self.settings[settings] += 1
        characters = sum([len(turn.content) for turn in prompt.messages]) or len(prompt.text)
        self._add_length("Prompt", len(prompt.token_ids), characters)
        if answer := prompt.answer:
            self.answers, self.calls = self.answers + 1, self.calls + bool(answer.tool_calls)
            calls = sum([len(call.name) + len(call.arguments) for call in answer.tool_calls])
            self._add_length("Answer", len(answer.token_ids), len(answer.text) + len(answer.reasoning) + calls)
        if prompt.max_tokens:
            self._add_length("Limit", prompt.max_tokens, 0)
        self.raw += prompt.raw
        if prompt.conversation:
            self._conversations.add(prompt.conversation)
            self.in_conversations += 1
        if prompt.extra or prompt.tools:
            names = (*prompt.extra, *["tools"] * bool(prompt.tools))
            self.fields.update(name for name in names if name in self.fields or len(self.fields) < _MOST_SETTINGS)
        if prompt.started is not None and prompt.ended is not None and prompt.started < prompt.ended:
            self._starts.append(prompt.started)
            self._ends.append(prompt.ended)
        return prompt

    def load(self) -> tuple[int, int] | None:
        """The median and 95th percentile of the requests in flight, over the time when there were any."""
        changes = sorted([*((time, 1) for time in self._starts), *((time, -1) for time in self._ends)])
        seconds: defaultdict[int, float] = defaultdict(float)
        counts = accumulate(step for _, step in changes)
        for in_flight, ((since, _), (until, _)) in zip(counts, pairwise(changes), strict=False):
            seconds[in_flight] += (until - since) * (in_flight > 0)
        return (_quantile(seconds, 0.5), _quantile(seconds, 0.95)) if changes else None

    def _other_lines(self, total: int) -> Iterator[str]:
        if self.answers:
            yield f"Answers      {self.answers:,}" + f", of which {self.calls:,} call a tool" * bool(self.calls)
        if (count := len(self._conversations)) < self.in_conversations:
            yield f"Turns        {self.in_conversations:,} requests in {count:,} conversation{'s' * (count > 1)}"
        if shown := self.fields.most_common(_FIELDS_SHOWN):
            shares = ", ".join(f"{name[:40]} ({times / total:.0%})" for name, times in shown)
            others = len(self.fields) - len(shown)
            yield f"Fields       {shares}" + f" and {others:,} more" * bool(others)
        if load := self.load():
            timed = f" (from {len(self._starts):,} with times)" * (len(self._starts) < total)
            yield f"Load         median {load[0]:,} in flight, 95th percentile {load[1]:,}{timed}"

    def _add_length(self, what: str, tokens: int, characters: int) -> None:
        self.lengths[what, "tokens" if tokens else "characters"][tokens or characters] += 1

    def lines(self, total: int) -> list[str]:
        """The summary that `prompts` prints. It is empty for a file of bare prompts."""
        if not any(self.settings) and list(self.lengths) == [("Prompt", "characters")]:
            return [*self._other_lines(total)]
        temperatures: Counter[float | None] = Counter()
        for settings, count in self.settings.items():
            temperatures[dict(settings).get("temperature")] += count
        shown = temperatures.most_common(_TEMPERATURES_SHOWN)
        shares = [f"{'not set' if value is None else f'{value:g}'} ({count / total:.0%})" for value, count in shown]
        if others := total - sum(count for _, count in shown):
            shares.append(f"others ({others / total:.0%})")
        lines = [f"Temperature  {', '.join(shares)}", f"Commonest    {commonest(self.settings, total)[1]}"]
        lines = lines if any(self.settings) else []
        for (what, unit), counts in self.lengths.items():
            low, middle, high = (_quantile(counts, share) for share in (0.1, 0.5, 0.9))
            spread = f"median {middle:,} {unit}, 10th to 90th percentile {low:,} to {high:,}"
            lines.append(f"{what:<13}{spread}" + (f" (in {counts.total():,})" if counts.total() < total else ""))
        return [*lines, *self._other_lines(total)]


def commonest(settings: Counter[Settings], total: int) -> tuple[dict[str, float], str]:
    """The settings that most requests share, and those in words with their share."""
    [(shared, count)] = settings.most_common(1)
    words = ", ".join(f"{name}={value}" for name, value in shared) or "none set"
    return dict(shared), f"{words}: {count / total:.0%} of requests ({count:,} of {total:,})"


def _quantile(counts: Mapping[int, float], share: float) -> int:
    values, total = sorted(counts), sum(counts.values())
    reached = accumulate(counts[value] for value in values)
    return next(value for value, below in zip(values, reached, strict=True) if below >= share * total)
