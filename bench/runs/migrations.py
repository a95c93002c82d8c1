"""Bring what older formats stored up to today's records."""

import json
import re
from typing import Any

import msgspec

from bench.costs import StepCosts
from bench.fields import Record

_Object = dict[str, Any]
_SHARED = "kind name stage models seconds least_pairs most_pairs draft_model sets temperatures sampling max_new_tokens"
_KEPT = {
    "timed": "slice_tokens arms comparisons control_every focuses calibrates",
    "share": "samplers filters vocabularies",
    "isolated": "samplers filters vocabularies",
    "peers": "filters vocabularies",
}
_FLOORS = ("one argmax", "reading the weights")


class _Study(Record):
    """Every kind had every field. Those that all kinds keep are checked afterwards."""

    slice_tokens: int
    arms: list[dict[str, Any]]
    comparisons: list[tuple[str, str]]
    control_every: int
    focuses: str | None
    calibrates: str | None
    samplers: list[str]
    filters: list[str]
    vocabularies: list[int]


class _Milliseconds(Record):
    step: float
    sampler: float
    miss: float | None
    overhead: float
    extra_token: float | None
    draft_step: float | None


class _Price(Record):
    source: str
    load: int | None
    step_seconds: float
    sampler_seconds: float
    extra_token_seconds: float | None
    widest: int | None


class _Arm(msgspec.Struct):
    guesses: str | None  # whether they were forced


class _Timed(msgspec.Struct):
    arms: list[_Arm]
    focuses: None


class _Guesses(msgspec.Struct):
    guesses: int
    hits: int


class _Header(msgspec.Struct):
    command: list[str]
    conditions: dict[str, dict[str, Any]]
    studies: list[dict[str, Any]]


# What format 2 added to each kind, with the values that format 1 took for granted.
_ADDED_IN_2: dict[str, _Object] = {
    "timed": {"purpose": "curve", "batch": 1, "vocabulary": None, "ends": []},
    "curves": {"compares": False, "for_drafts": False, "followed": [], "costs": None},
    "share": {"against": None, "max_slowdown": None, "batches": [1]},
}


def _study(stored: dict[str, Any], command: str) -> dict[str, Any]:
    study = {key: value for key, value in stored.items() if key in _SHARED.split()}
    msgspec.convert({key: value for key, value in stored.items() if key not in study}, _Study)
    kind, name = str(study.get("kind")), str(study.get("name"))
    study |= {key: stored[key] for key in _KEPT.get(kind, "").split()} | _ADDED_IN_2.get(kind, {})
    if kind == "timed":
        study["purpose"] = {"advise": "advice", "selfcheck": name}.get(command, "curve")
    elif kind == "curves":
        study |= {"compares": command == "compare", "for_drafts": name == "draft curves"}
    elif kind == "peers":
        study["part"] = name.partition(" on ")[0]
    return study


def _from_1(stored: dict[str, Any]) -> dict[str, Any]:
    """It left some things to titles, so they are read here."""
    old = msgspec.convert(stored, _Header)
    software = {"decoder-bench": None, "llama-cpp-python": None} | old.conditions.get("software", {})
    studies = [_study(study, "".join(old.command[:1])) for study in old.studies]
    models = msgspec.convert(old.conditions.get("models"), dict[str, dict[str, Any]])
    conditions = {
        "software": software,
        "models": {name: {"no_rollback": None} | facts for name, facts in models.items()},
    }
    conditions["samplers"] = {}
    return {"blocks": None} | stored | {"conditions": old.conditions | conditions, "studies": studies}


_ADDED_IN_3: dict[str, _Object] = {
    "share": {"stretches": 1},
    "timed": {"is_sparse": False},
    "curves": {"narrows": None, "together": 1},
    "server": {"as_logged": [], "counts_more": False, "is_one_pass": False, "has_control": True, "singles": 1},
}
_ADDED_TO_SERVERS: _Object = {"configuration": None, "refuses": [], "context": None, "label": None}


def _predicted_costs(stored: _Object) -> StepCosts:
    old = msgspec.convert(stored, _Milliseconds)
    return StepCosts(
        step_seconds=old.step / 1e3,
        sampler_seconds=old.sampler / 1e3,
        extra_token_seconds=old.extra_token and old.extra_token / 1e3,
        draft_step_seconds=old.draft_step and old.draft_step / 1e3,
        guess_seconds=old.overhead / 1e3,
        miss_seconds=(max(0.0, old.step - old.sampler) if old.miss is None else old.miss) / 1e3,  # its default then
    )


def _replayed_costs(engine: str, old: _Price) -> StepCosts:
    """A curve itself wasn't kept, since each request's seconds were."""
    return StepCosts(
        step_seconds=old.step_seconds,
        sampler_seconds=old.sampler_seconds,
        extra_token_seconds=old.extra_token_seconds,
        load=old.load,
        engine=engine,
        model="a model that was timed" if old.widest else "",
        source=old.source + (f", up to {old.widest} tokens a step" if old.widest else ""),
    )


def _study_from_2(study: _Object) -> _Object:
    added = dict(_ADDED_IN_3.get(str(study.get("kind")), {}))
    # These only said which blocks to measure, and the blocks themselves show that.
    planning = {"timed": "ends", "curves": "followed"}.get(str(study.get("kind")))
    if planning:
        msgspec.convert(study.get(planning), list[Any])
        study = {key: value for key, value in study.items() if key != planning}
    if "servers" in study:
        added["servers"] = [_ADDED_TO_SERVERS | server for server in msgspec.convert(study["servers"], list[_Object])]
    if "prices" in study:
        prices = msgspec.convert(study["prices"], dict[str, _Price])
        added["prices"] = {engine: _replayed_costs(engine, price) for engine, price in prices.items()}
    if study.get("costs") is not None:
        added["costs"] = _predicted_costs(study["costs"])
    return study | dict(json.loads(msgspec.json.encode(added)))


def _from_2(stored: dict[str, Any]) -> dict[str, Any]:
    old = msgspec.convert(stored, _Header)
    conditions: _Object = {"files": {}} | old.conditions
    return {"out_of_time": []} | stored | {"conditions": conditions, "studies": [*map(_study_from_2, old.studies)]}


def _server_study_from_3(study: _Object) -> _Object:
    """Servers that described themselves alike were told apart by a number. Without a label, their URLs do that."""
    added: _Object = {"drafts": None, "settings": {}}
    servers = [added | server for server in msgspec.convert(study["servers"], list[_Object])]
    for place, server in enumerate(servers):
        if re.fullmatch(rf".+ with .+ \({place + 1}\)", str(server.get("label"))):
            server["label"] = None
    return study | {"servers": servers} | ({"max_slowdown": None} if study.get("kind") == "server" else {})


def _study_from_3(study: _Object) -> _Object:
    if "servers" in study:
        return _server_study_from_3(study)
    if study.get("kind") == "timed":
        msgspec.convert(study, _Timed)
        arms = [arm | {"guesses": 1, "forced": arm["guesses"]} for arm in study["arms"]]
        return {key: value for key, value in study.items() if key != "focuses"} | {"arms": arms}
    if study.get("kind") == "curves":
        return {"guesses": [1]} | study
    return {"identity": ""} | study if study.get("kind") == "tune" else study


def _without_additions(studies: list[_Object]) -> list[_Object]:
    """Formats 1 and 2 timed more pairs near a crossover as a study apart. `study_name` gives them to its parent."""
    return [study for study in studies if not isinstance(study.get("focuses"), str)]


def study_name(stored: str, version: int) -> str:
    return stored.partition(" near the crossover on ")[0] if version < 3 else stored


def _from_3(stored: dict[str, Any]) -> dict[str, Any]:
    old = msgspec.convert(stored, _Header)
    machine = msgspec.convert(old.conditions.get("machine"), _Object)
    models = msgspec.convert(old.conditions.get("models"), dict[str, _Object])
    conditions = old.conditions | {
        "machine": {"gpus": []} | machine,
        "models": {name: {"gpu": None, "eager": None} | facts for name, facts in models.items()},
    }
    return stored | {"conditions": conditions, "studies": [*map(_study_from_3, _without_additions(old.studies))]}


def header(stored: dict[str, Any], version: int) -> dict[str, Any]:
    for step in (_from_1, _from_2, _from_3)[version - 1 :]:
        stored = step(stored)
    return stored


def _family(name: str) -> str:
    if name.startswith("llama.cpp "):
        return "llama.cpp Q8_0" if "Q8_0" in name else "llama.cpp"
    return "Floor" if name in _FLOORS else name.replace(" float32", "").replace(" bfloat16", "")


class _Response(msgspec.Struct):
    first_seconds: float = 0.0
    seconds: float = 0.0


def _with_writing(round_: _Object) -> _Object:
    """A round's requests were all sent at once, so their own times show how far they overlapped."""
    replies = msgspec.convert(round_.get("replies"), list[_Response])
    spans, covered, reached = sorted((r.first_seconds, r.first_seconds + r.seconds) for r in replies), 0.0, 0.0
    for start, end in spans:
        covered, reached = covered + max(0.0, end - max(start, reached)), max(reached, end)
    return round_ | {"writing": sum(reply.seconds for reply in replies) / covered if covered else len(spans)}


def _with_hit_rate(block: _Object) -> _Object:
    """Where the text wasn't scored, the timed guesses give its hit rate."""
    text = msgspec.convert(block.get("text"), _Object)
    arms = [arm for arm in msgspec.convert(block.get("arms"), dict[str, _Guesses]).values() if arm.guesses]
    return block | {"text": {"hit_rate": round(arms[0].hits / arms[0].guesses, 9)} | text} if arms else block


def block(stored: dict[str, Any], kind: str, version: int) -> dict[str, Any]:
    if version < 3 and kind == "timed":
        return _with_hit_rate(stored | {"study": study_name(stored["study"], version)})
    if version < 4 and kind == "share":  # a backend that can't decode a batch is now refused before it is measured
        return {field: value for field, value in stored.items() if field != "batches_left_out"}
    if version < 3 and kind == "server":
        rounds = msgspec.convert(stored.get("arms"), dict[str, _Object])
        return stored | {"arms": {name: _with_writing(round_) for name, round_ in rounds.items()}}
    if version > 1 or kind != "peers" or "arms" not in stored:
        return stored
    arms = {
        name: lap | {"family": _family(name), "is_peer": name.startswith(("llama.cpp", "transformers"))}
        for name, lap in msgspec.convert(stored["arms"], dict[str, dict[str, Any]]).items()
    }
    return stored | {"arms": arms}
