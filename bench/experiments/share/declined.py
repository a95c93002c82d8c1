"""A sampler may decline some of a sweep's filters. The rest are measured."""

from collections.abc import Mapping

import decoder
from bench.engines.local.samplers import resolve
from bench.errors import InputError
from bench.experiments.share.spec import InPlace, Isolated
from decoder.sampling.custom import SamplerError, reason_for


def refusal(study: InPlace | Isolated, sampler: str, label: str) -> str | None:
    sampling = decoder.Sampling(**study.settings(label))
    try:
        decoder.make_sampler(resolve(sampler), sampling)
    except SamplerError:
        raise
    except decoder.InputError as error:
        return reason_for(error)
    return None


def declined_arms(study: InPlace, locations: Mapping[str, str]) -> dict[str, str]:
    """Each with its reason. Refuses a study that would be left with nothing to compare."""
    arms = study.arms_by_name()
    reasons = {arm: refusal(study, locations.get(sampler, sampler), label) for arm, (sampler, label) in arms.items()}
    declined = {arm: reason for arm, reason in reasons.items() if reason is not None}
    if {arms[arm][1] for arm in declined} == set(study.filters):
        arm, reason = next(iter(declined.items()))
        sampler, label = arms[arm]
        raise InputError(f"every filter is declined, so nothing can be timed. Sampler {sampler!r} on {label}: {reason}")
    return declined
