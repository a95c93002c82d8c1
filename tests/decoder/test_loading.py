"""Damaged checkpoints, sizes, and a hub that refuses."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
from helpers import needs_llama_cpp, save_tokenizer

import decoder
from decoder.models import footprint
from decoder.models.hub import fetch_small_files


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "model")


def edit(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@pytest.mark.parametrize("backend", ["auto", "transformers"])
@pytest.mark.parametrize(
    "settings",
    [
        {"num_key_value_heads": 0},
        {"num_key_value_heads": 4},
        {"num_attention_heads": 0},
        {"num_hidden_layers": -1},
        {"hidden_size": "wide"},
        {"head_dim": -12},
        {"intermediate_size": 50},
        {"rope_parameters": {"rope_type": "spiral", "rope_theta": 1e4}},
        {"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4}},
        {"rope_parameters": {"rope_type": "default", "rope_theta": "high"}},
    ],
    ids=str,
)
def test_a_faulty_config_is_named(folder, backend, settings):
    edit(folder / "config.json", **settings)
    with pytest.raises(ValueError, match=r"config\.json"):
        decoder.load(folder, backend, threads=1)


@pytest.mark.parametrize("backend", ["auto", "transformers"])
def test_other_faulty_files_are_named(folder, backend):
    index = folder / "model.safetensors.index.json"
    edit(folder / "generation_config.json", eos_token_id="</s>")
    with pytest.raises(ValueError, match=r"generation_config\.json sets eos_token_id"):
        decoder.load(folder, backend, threads=1)
    (folder / "model.safetensors").unlink()
    with pytest.raises(ValueError, match="has no weights"):
        decoder.load(folder, backend)
    for content in ("{}", "[]", "", '{"weight_map": {}}', '{"weight_map": []}', '{"weight_map": {"a": 1}}'):
        index.write_text(content)
        with pytest.raises(ValueError, match=index.name):
            decoder.load(folder, backend)
    index.write_text('{"weight_map": {"a": "model-2.safetensors"}}')
    with pytest.raises(ValueError, match=r"model-2\.safetensors is missing"):
        decoder.load(folder, backend)


def test_a_model_with_a_broken_tokenizer_still_runs_on_ids(folder):
    save_tokenizer(folder, None)
    edit(folder / "tokenizer.json", model={"type": "Abacus"})
    model = decoder.load(folder, threads=1)
    assert len(decoder.generate(model, [3], max_new_tokens=2, eos=()).tokens) == 3
    with pytest.raises(ValueError, match=r"tokenizer in .* can't be loaded"):
        model.encode("Hi")


def test_a_folder_of_gguf_files_points_to_one(tmp_path):
    (tmp_path / "q4.gguf").touch()
    with pytest.raises(ValueError, match=r"such as .*q4\.gguf"):
        decoder.load(tmp_path)


def test_memory_is_counted_at_the_width_that_weights_are_loaded_in(folder, monkeypatch, caplog):
    stored = (folder / "model.safetensors").stat().st_size  # in float32
    decoder.load(folder, threads=1)
    assert not caplog.records
    monkeypatch.setattr(footprint, "memory_limit", lambda: 0.6 * stored)
    monkeypatch.setattr(footprint, "_LONG_LOAD_BYTES", 0)
    with pytest.raises(ValueError, match=f"needs {stored / 1e6:.3g} MB of memory"):
        decoder.load(folder)
    model = decoder.load(folder, "transformers", threads=1, dtype="bfloat16")
    assert caplog.messages == [f"{folder}: its weights take {model._facts['weight_bytes'] / 1e6:.3g} MB of memory"]


@needs_llama_cpp
def test_all_parts_of_a_gguf_file_count(tmp_path, monkeypatch):
    for part in (1, 2):
        (tmp_path / f"big-0000{part}-of-00002.gguf").write_bytes(bytes(10**6))
    monkeypatch.setattr(footprint, "memory_limit", lambda: 1.5e6)
    with pytest.raises(ValueError, match=r"needs 2 MB of memory .* can have 1\.5 MB"):
        decoder.load(tmp_path / "big-00001-of-00002.gguf")


COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    """Holds `server.files` under every name but lab/smal. Those in `server.sizes` claim to be larger."""

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": length or len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        files, name = self.server.files, self.path.rpartition("/")[2]
        sizes = {file: self.server.sizes.get(file, len(body)) for file, body in files.items()}
        if "lab/smal/" in self.path:
            self.reply(401, X_Error_Code="RepoNotFound")
        elif f"/tree/{COMMIT}" in self.path:  # as a mirror that lists branches only
            self.reply(404)
        elif "/tree/" in self.path:
            tree = [{"type": "file", "path": file, "size": size, "oid": COMMIT} for file, size in sizes.items()]
            self.reply(200, json.dumps(tree).encode())
        elif self.path.startswith("/api/"):
            siblings = [{"rfilename": file} for file in files]
            self.reply(200, json.dumps({"id": "lab/small", "sha": COMMIT, "siblings": siblings}).encode())
        elif "lab/gated/" in self.path:
            self.reply(401, X_Error_Code="GatedRepo")
        else:
            self.server.sent += [name] * (self.command == "GET")
            self.reply(200, files[name], sizes[name], ETag=hashlib.sha1(files[name]).hexdigest(), X_Repo_Commit=COMMIT)

    do_HEAD = do_GET


@pytest.fixture
def hub(tiny_folder, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {path.name: path.read_bytes() for path in tiny_folder.iterdir()}
        server.sizes, server.sent = {}, []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        settings = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path)}
        for name, value in (settings | {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}).items():
            monkeypatch.setattr(constants, name, value)
        yield server
        server.shutdown()


def test_a_download_says_its_size_and_a_misspelt_or_gated_name_says_what_to_do(hub, monkeypatch, caplog):
    monkeypatch.setattr(footprint, "_LONG_DOWNLOAD_BYTES", 1)
    for _ in range(2):
        assert decoder.load("lab/small", threads=1)._facts["revision"] == COMMIT
    size = f"{len(hub.files['model.safetensors']) / 1e6:.3g} MB"
    said = [record.message for record in caplog.records if record.name == "decoder"]
    assert said == [f"lab/small: downloading {size}; its weights take {size} of memory"]
    with pytest.raises(ValueError, match=r"check the spelling \('lab/small' is in the local cache\)"):
        decoder.load("lab/smal")
    with pytest.raises(ValueError, match=r"gated: accept its terms at .*lab/gated, then run `hf auth login`"):
        decoder.load("lab/gated")


def test_weights_that_are_not_cached_need_the_hub(hub, monkeypatch):
    fetch_small_files("lab/small", None)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ValueError, match="not in the local cache and the hub can't be reached"):
        decoder.load("lab/small")
    assert "model.safetensors" not in hub.sent


def test_what_cannot_run_is_refused_before_its_weights_are_fetched(hub, monkeypatch):
    hub.sizes["model.safetensors"] = 10**15
    with pytest.raises(ValueError, match=r"needs 1,000,000\.0 GB of memory"):
        decoder.load("lab/huge")
    monkeypatch.setattr(footprint, "memory_limit", lambda: 10**16)
    with pytest.raises(ValueError, match=r"a download of 1,000,000\.0 GB.*set HF_HOME"):
        decoder.load("lab/huge")
    hub.files["config.json"] = hub.files["config.json"].replace(b'"silu"', b'"gelu"')
    with pytest.raises(ValueError, match="hidden_act 'gelu'"):
        decoder.load("lab/other", "native")
    assert "config.json" in hub.sent
    assert "model.safetensors" not in hub.sent
    hub.files = {"q4.gguf": b"GGUF", "config.json": hub.files["config.json"]}
    with pytest.raises(ValueError, match=r"hf download lab/quantised FILE\.gguf"):
        decoder.load("lab/quantised", "transformers")
    del hub.files["config.json"]
    with pytest.raises(ValueError, match=r"hf download lab/only-gguf FILE\.gguf"):
        decoder.load("lab/only-gguf")
