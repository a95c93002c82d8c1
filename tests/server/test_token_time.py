"""Where a token's time goes, and what a report says of the servers themselves."""

import json

import pytest
from msgspec.structs import replace

from bench.engines import engine_named
from bench.engines.records import Server
from bench.experiments.server.servers import hardware
from bench.runs.conditions import conditions_here
from bench.runs.records import Gpu

SCHEMA = {"type": "json_schema", "json_schema": {"name": "ticket", "schema": {"type": "object"}}}


def props(**params):
    return {"default_generation_settings": {"params": params, "n_ctx": 512}}


def parts(done):
    return {row["quantity"]: row["value"] for row in done.data["estimates"] if row["concurrency"] == 1}


@pytest.fixture
def log(tmp_path):
    asked = [{"messages": [{"role": "user", "content": f"River {n}?"}], "temperature": 0} for n in range(4)]
    records = [*asked[:2], *(record | {"response_format": SCHEMA} for record in asked[2:])]
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    return path


@pytest.mark.parametrize("on_device_by_default", [False, True])
def test_the_step_the_host_sampler_and_the_grammar_are_told_apart(serve, paced, log, on_device_by_default):
    def token_ms(body):
        has_grammar = "response_format" in body
        on_host = has_grammar or not body.get("backend_sampling", on_device_by_default)
        return 3 + 1 * on_host + 6 * has_grammar

    server = paced(token_ms, props=props(backend_sampling=on_device_by_default))
    done = serve(server, "--prompts", log, temperatures=None)
    expected = {"model_step_ms": 3, "host_sampler_ms": 1, "grammar_ms": 6, "host_sampler_share": 0.25}
    expected |= {"grammar_share": 0.6, "constrained_token_ms": 10}
    assert {name: parts(done)[name] for name in expected} == pytest.approx(expected, rel=0.08)
    (reply,) = done.data["replies"]
    assert reply["answer"].startswith("The largest cost is the JSON schema or grammar")
    assert "--backend-sampling" in reply["action"]


@pytest.mark.parametrize("server", [{"engine": "vllm"}, {"drafter": "ngram-simple"}])
def test_a_sampler_that_cannot_be_switched_is_said_to_be_unmeasured(serve, paced, log, server):
    served = paced(props=props(backend_sampling=False), **server)
    done = serve(served, "--prompts", log, pairs=1, temperatures=None, as_json=False)
    assert "The sampler's whole time was not measured" in " ".join(done.out.split())
    assert not any("backend_sampling" in body for body in served.bodies)


def test_settings_that_differ_are_listed_and_no_text_is_stored(serve, fake, tmp_path):
    servers = [
        fake("llama.cpp", props=props(backend_sampling=on, top_k=40, seed=7 + on, grammar=f"/home/me/{on}.gbnf"))
        for on in (False, True)
    ]
    done = serve(*servers, pairs=1)
    assert done.data["tables"]["server-differences"] == [
        {
            "candidate": servers[1].url,
            "setting": "backend_sampling",
            "baseline": "off",
            "value": "on",
        }
    ]
    assert done.data["servers"][0]["settings"] == {"backend_sampling": False, "top_k": 40, "n_ctx": 512}
    assert "never_drafted" not in done.codes


def test_other_engines_reveal_their_settings_without_keys_paths_or_what_varies_by_launch():
    info = {"api_key": "sk-1", "model_path": "/m", "port": 1, "random_seed": 2, "dtype": "/home/me"}
    pages = {
        "/server_info": info | {"tp_size": 2, "grammar_backend": "xgrammar", "disable_cuda_graph": False},
        "/metrics": 'vllm:cache_config_info{block_size="16",mamba_block_size="4",num_gpu_blocks="911"} 1.0',
    }
    sglang, vllm = (
        engine_named(name).revealed_settings(pages.get, {"max_model_len": 64}) for name in ("sglang", "vllm")
    )
    assert sglang == {"tp_size": 2, "grammar_backend": "xgrammar", "disable_cuda_graph": False}
    assert vllm == {"block_size": "16", "max_model_len": 64}


@pytest.mark.parametrize(
    ("url", "is_named"),
    [
        ("http://127.0.0.1:80/v1 (2)", True),
        ("http://[::1]/v1", True),
        ("http://localhost", True),
        ("http://gpu", False),
    ],
)
def test_the_clients_gpu_is_named_only_for_a_server_on_loopback(url, is_named):
    machine = replace(conditions_here({}, {}).machine, gpus=[Gpu("NVIDIA H100", "580")])
    assert ("H100" in hardware([Server(name=url, engine="vllm", model="m")], machine)) == is_named
