"""Stream a completion, then show where the time went.

decoder-bench generate "Why is the sky blue?" --temperature 0.7 --top-p 0.9
decoder-bench generate "def fib(n):" --raw --strategy lookup
"""

from dataclasses import dataclass

import decoder
from bench.commands import loading
from bench.commands.flags import argument, flag, number, template_options
from bench.commands.options import Loading, Quantising, Serving, WithDraftModel, WithSampler
from bench.commands.reading import Templating
from bench.engines.local.samplers import resolve
from bench.engines.local.strategies import STRATEGIES, drafters
from bench.errors import InputError
from bench.printable import note, printable
from bench.runs.plan import WHOLE_ANSWER
from decoder import Stats, _harness


@dataclass(frozen=True, kw_only=True)
class GenerateOptions(Loading, Quantising, WithDraftModel, WithSampler, Serving, Templating):
    """The strategy"""

    first = "model", "temperature", "max_new_tokens", "strategy", "seed"

    text: str = argument("TEXT", "the prompt")
    strategy: str | None = flag(
        None,
        "how to decode (default: plain, or draft with --draft-model)",
        choices=("plain", "optimistic", *drafters()),
    )
    max_temperature: float = flag(0.2, "no optimistic guesses above this (default: 0.2)", "T", type=float)
    on_miss: str = flag(
        "cancel",
        "what to do with the step of a wrong guess",
        choices=("cancel", "wait"),
    )
    seed: int = flag(0, "the sampler's seed (default: 0)", "N", type=number(int, 0))


def _timings(stats: Stats, prompt_tokens: int, new_tokens: int) -> list[str]:
    decode = stats.decode_seconds
    lines = [
        f"Prefill  {stats.prefill_seconds:7.3f} s  {prompt_tokens} tokens, and setting up",
        f"Decode   {decode:7.3f} s  {new_tokens} tokens, {new_tokens / decode:.1f} a second",
        f"Steps    {stats.step_seconds:7.3f} s  {stats.step_seconds / decode:.1%} of decoding, in {stats.steps} steps",
        f"Sampler  {stats.sampler_seconds:7.3f} s  {stats.sampler_seconds / decode:.1%} of decoding",
    ]
    if stats.guesses:
        lines.append(f"Guesses  {stats.hits} hits in {stats.guesses}; the sampler ran beside the steps")
    if stats.drafted:
        lines.append(f"Drafts   {stats.accepted} tokens accepted of {stats.drafted}")
    return lines


def generate(options: GenerateOptions) -> None:
    name = options.strategy or ("draft" if options.draft_model else "plain")
    entry = STRATEGIES[options.on_miss if name == "optimistic" else name]
    for_template = template_options(options.template_option)
    if entry.needs_draft_model != bool(options.draft_model):
        raise InputError("--strategy draft and --draft-model go together")
    if not options.text:
        raise InputError("TEXT is empty: give a prompt")
    if options.chat is False:
        options.refuse("template_option", since="--raw uses no chat template")
    if not entry.is_optimistic:
        options.refuse("max_temperature", "on_miss", since=f"the strategy is {name}")
    # These two raise for bad values, before a model is loaded.
    options.settings()
    decoder.Optimistic(options.max_temperature)
    sampler = resolve(options.sampler or "fused")
    model = loading.load_model(options, options.one_model())
    draft_model = options.draft_model and loading.load_model(options, options.draft_model)
    strategy = entry.build(options.max_temperature, draft_model)
    sampling = decoder.Sampling(**loading.served_settings(options, model), seed=options.seed)
    if name == "optimistic" and not 0 < sampling.temperature <= options.max_temperature:
        note(f"The gate is closed: it opens for 0 < T ≤ {options.max_temperature:g} (--max-temperature)")
    elif name == "optimistic" and _harness.samples_on_gpu(model, decoder.make_sampler(sampler, sampling)):
        note("The gate is closed, since this sampler runs on the GPU: give --sampler fused-host or reference")
    tokenizer = _harness.tokenizer(model)
    chat = bool(for_template or (tokenizer and tokenizer.has_chat_template)) if options.chat is None else options.chat
    prompt = model.encode(options.text, chat, template_options=for_template or None)
    most = options.max_new_tokens or WHOLE_ANSWER
    generation = _harness.Generation(model, prompt, sampling, most, None, sampler, strategy)
    if generation.stop_reason:
        raise InputError("the prompt ends with an end token or fills the context, so nothing can follow it")
    for piece in _harness.text_pieces(lambda ids: model.decode(ids, special=False), prompt, generation):
        print("".join(char if char in "\n\t" else printable(char) for char in piece), end="", flush=True)
    print(flush=True)
    if generation.state.stop_reason != "eos" and _harness.is_thinking(model, generation.state.tokens, len(prompt)):
        note("Cut off while thinking: raise --max-new-tokens, or try --template-option enable_thinking=false")
    for line in ["", *_timings(generation.state.stats, len(prompt), generation.state.new_tokens)]:
        note(line)
