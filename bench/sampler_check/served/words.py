"""The result of checking a server, in sentences."""

from collections.abc import Sequence

from bench.render.document import Element, Point
from bench.sampler_check.served.position import ROUNDING_NATS
from bench.sampler_check.served.verdict import SamplingCheck

_SHOWN_DEPARTURES = 3


def headline(check: SamplingCheck) -> Point:
    if check.verdict != "right":
        lead = "Sampling is wrong." if check.verdict == "wrong" else "Sampling could not be tested."
        return Point(lead, " ".join(check.reasons))
    if check.tests_speculation:
        return Point("Sampling is right,", "with speculation: its tokens fit the model's distribution.")
    unknown = "it gives no draft counts" if check.drafted_tokens is None else "nothing was drafted"
    return Point("Sampling is right,", f"but {unknown}, so this says nothing of speculation.")


def _sensitivity(check: SamplingCheck) -> Point:
    drafts = "" if check.drafted_tokens is None else f", and {check.drafted_tokens:,} of them came from drafts"
    text = f"{check.sampled_tokens:,} sampled and {check.greedy_tokens:,} greedy tokens were scored{drafts}."
    errors = []
    if check.smallest_temperature_error is not None:
        errors.append(f"a temperature that is {check.smallest_temperature_error:.0%} off")
    if check.smallest_share_ruled_out is not None:
        errors.append(f"{check.smallest_share_ruled_out:.1%} of tokens lying well outside the filters")
    return Point("Sensitivity.", text + (f" That would catch {', or '.join(errors)}." if errors else ""))


def _greedy(check: SamplingCheck) -> Point:
    text = "{} of {} are identical to decoding one token at a time.".format(*check.greedy_identical)
    control = " So are {} of {} in a control with no speculation.".format(*check.control_identical)
    text += control if check.control_identical[1] else " For a control, give --against."
    if check.departures:
        near = sum(departure.margin <= ROUNDING_NATS for departure in check.departures)
        widest = max(departure.margin for departure in check.departures)
        text += (
            f" {near} of the {len(check.departures)} others first differ where two tokens are almost tied, which "
            f"floating-point rounding can explain. The largest gap is {widest:.2f} in logprob."
        )
    return Point("Greedy answers.", text)


def details(check: SamplingCheck, openings: Sequence[str] = ()) -> list[Element]:
    """`openings` are the first words of the greedy answers. They are shown in the terminal only."""
    found: list[Element] = [_sensitivity(check)] if check.sampled_tokens + check.greedy_tokens else []
    found += [_greedy(check)] if check.greedy_identical[1] else []
    for departure in (
        sorted(check.departures, key=lambda departure: -departure.margin)[:_SHOWN_DEPARTURES] if openings else ()
    ):
        kind = "rounding" if departure.margin <= ROUNDING_NATS else "too wide for rounding"
        where = f'"{openings[departure.answer]}…" differs at token {departure.token + 1}'
        found.append(f"  {where}, by {departure.margin:.2f}: {kind}.")
    if check.valid[1]:
        against = " So are {} of {} from the other server.".format(*check.valid_against) * bool(check.valid_against[1])
        found.append(Point("Structure.", "{} of {} answers are valid.".format(*check.valid) + against))
    return [*found, *(Point("Limit.", limit) for limit in check.limits)]
