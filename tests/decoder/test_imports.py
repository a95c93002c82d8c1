"""What a new process imports, since that is most of its time to a first token."""

import json
import subprocess
import sys

from families.catalogue import FAMILIES
from families.tiny import make_tokenizer
from helpers import SMOL

import decoder
from decoder import _harness

HEAVY = ("numba", "scipy.linalg", "transformers", "torch")
CHAT = [{"role": "user", "content": "Count to  12"}]


def in_a_new_process(program, *arguments):
    """The `result` that it sets, and the heavy modules that it has imported."""
    report = f"print(json.dumps([result, [name for name in {HEAVY} if name in sys.modules]]))"
    lines = f"import json, sys\nimport decoder\nfrom decoder import _harness\n{program}\n{report}"
    done = subprocess.run([sys.executable, "-c", lines, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_settings_and_a_plain_tokenizer_import_nothing_heavy(smol):
    program = f"""
decoder.Sampling(top_p=0.9, repetition_penalty=1.1), decoder.PromptLookup()
tokenizer = _harness.load_tokenizer(sys.argv[1])
result = tokenizer.encode_chat({CHAT}), tokenizer.decode(tokenizer.encode("a != b"))
"""
    assert in_a_new_process(program, SMOL) == [[smol.encode(CHAT, chat=True), "a != b"], []]


def test_a_native_model_answers_with_numba_alone(smol, tiny_folder):
    out = decoder.generate(smol, smol.encode(CHAT, chat=True), max_new_tokens=4)
    quantised = decoder.generate(decoder.load(tiny_folder, weights="q8_0"), [3], max_new_tokens=4)
    program = f"""
model = decoder.load(sys.argv[1])
out = decoder.generate(model, model.encode({CHAT}, chat=True), max_new_tokens=4)
quantised = decoder.generate(decoder.load(sys.argv[2], weights="q8_0"), [3], max_new_tokens=4)
result = out.tokens, model.decode(out.tokens), quantised.tokens
"""
    expected = [out.tokens, smol.decode(out.tokens), quantised.tokens]
    assert in_a_new_process(program, SMOL, tiny_folder) == [expected, ["numba"]]


def test_transformers_own_tokenizers_and_renderer_need_no_torch(tmp_path):
    template = "{% generation %}{{ tools | tojson }}{{ effort }}{% endgeneration %}{{ messages[0].content }}"
    arguments, folders = (CHAT, [{"name": "dim"}], {"effort": "low"}), []
    for family, named in [("Qwen3", "Qwen2Tokenizer"), ("Gemma 2", "GemmaTokenizer"), ("Mistral", "LlamaTokenizer")]:
        folders.append(folder := tmp_path / named)
        make_tokenizer(FAMILIES[family]).save_pretrained(folder)
        (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": named}))
        (folder / "chat_template.jinja").write_text(template)
    program = f"result = [_harness.load_tokenizer(folder).encode_chat(*{arguments}) for folder in sys.argv[1:]]"
    expected = [_harness.load_tokenizer(folder).encode_chat(*arguments) for folder in folders]
    assert in_a_new_process(program, *folders) == [expected, ["transformers"]]
