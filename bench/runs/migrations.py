"""Bring what older formats stored up to today's records."""

import json
from typing import Any

import msgspec

from bench.experiments import study_types
from bench.runs.records import Record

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


class _Costs(msgspec.Struct):
    step: float
    sampler: float
    miss: float | None


class _Header(msgspec.Struct):
    command: list[str]
    conditions: dict[str, dict[str, Any]]
    studies: list[dict[str, Any]]


def _defaults_added_since(kind: str) -> dict[str, Any]:
    known = f"{_SHARED} {_KEPT.get(kind, '')}".split()
    types = [own for own in study_types() if own.__struct_config__.tag == kind]
    fields = [field for own in types for field in msgspec.structs.fields(own) if field.name not in known]
    made = {f.name: f.default_factory() if callable(f.default_factory) else f.default for f in fields if not f.required}
    return dict(json.loads(msgspec.json.encode(made)))


def _study(stored: dict[str, Any], command: str) -> dict[str, Any]:
    study = {key: value for key, value in stored.items() if key in _SHARED.split()}
    msgspec.convert({key: value for key, value in stored.items() if key not in study}, _Study)
    kind, name = str(study.get("kind")), str(study.get("name"))
    study |= {key: stored[key] for key in _KEPT.get(kind, "").split()} | _defaults_added_since(kind)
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
    conditions = {"software": software, "models": {name: {"no_rollback": None} | own for name, own in models.items()}}
    conditions["samplers"] = {}
    return {"blocks": None} | stored | {"conditions": old.conditions | conditions, "studies": studies}


def _study_from_2(study: dict[str, Any]) -> dict[str, Any]:
    added: dict[str, Any] = {"stretches": 1} if study.get("kind") == "share" else {}
    if "servers" in study:
        added["servers"] = [{"configuration": None} | own for own in msgspec.convert(study["servers"], list[_Object])]
    if "prices" in study:
        prices = msgspec.convert(study["prices"], dict[str, _Object]).items()
        added["prices"] = {name: {"build": None, "is_low": False, "is_unsure": False} | own for name, own in prices}
    if study.get("costs") and (costs := msgspec.convert(study["costs"], _Costs)).miss is None:
        added["costs"] = study["costs"] | {"miss": max(0.0, costs.step - costs.sampler)}  # its default at the time
    return study | added


def _from_2(stored: dict[str, Any]) -> dict[str, Any]:
    old = msgspec.convert(stored, _Header)
    conditions: _Object = {"files": {}} | old.conditions
    return {"out_of_time": []} | stored | {"conditions": conditions, "studies": [*map(_study_from_2, old.studies)]}


def header(stored: dict[str, Any], version: int) -> dict[str, Any]:
    for step in (_from_1, _from_2)[version - 1 :]:
        stored = step(stored)
    return stored


def _family(name: str) -> str:
    if name.startswith("llama.cpp "):
        return "llama.cpp Q8_0" if "Q8_0" in name else "llama.cpp"
    return "Floor" if name in _FLOORS else name.replace(" float32", "").replace(" bfloat16", "")


def block(stored: dict[str, Any], kind: str, version: int) -> dict[str, Any]:
    if version > 1 or kind != "peers" or "arms" not in stored:
        return stored
    arms = {
        name: lap | {"family": _family(name), "is_peer": name.startswith(("llama.cpp", "transformers"))}
        for name, lap in msgspec.convert(stored["arms"], dict[str, dict[str, Any]]).items()
    }
    return stored | {"arms": arms}
