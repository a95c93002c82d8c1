"""However a folder's tokenizer is read, it gives what AutoTokenizer gives."""

import dataclasses
import json
import shutil
from functools import cache
from types import MappingProxyType

import numpy as np
import pytest
import transformers
from families.catalogue import FAMILIES
from families.tiny import make_tokenizer

from decoder import _harness
from decoder.models import tokenizer_class as classes
from decoder.models.plain_tokenizer import PlainTokenizer

TEXTS = ["", "if a != b: run ./x , it 's", " the  12 cafe\u0301s\n\n\t漢字 🙂 ", "a <unk> </s>the<|end|> <new> a"]
CHAT = [
    {"role": "user", "content": " Is <b> & é\n"},
    {"role": "assistant", "content": "No"},
    {"role": "user", "content": "the 7"},
]
TOOLS = [{"type": "function", "function": {"name": "dim", "description": "<é> & 'so'", "parameters": {"to": 1.5}}}]
# The class that each family's published tokenizer_config.json names.
PUBLISHED = {"qwen": "Qwen2Tokenizer", "gemma": "GemmaTokenizer", "mistral": "LlamaTokenizer", "phi3": "LlamaTokenizer"}


def edit(path, **settings):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @cache
    def save(family):
        folder = tmp_path_factory.mktemp("tokenizer")
        make_tokenizer(FAMILIES[family]).save_pretrained(folder)
        return folder

    return save


@pytest.fixture
def folder_of(saved, tmp_path):
    def copy(family, **settings):
        folder = shutil.copytree(saved(family), tmp_path / "copy", dirs_exist_ok=True)
        edit(folder / "config.json", model_type=FAMILIES[family].config["model_type"])
        edit(folder / "tokenizer_config.json", **settings)
        return folder

    return copy


def checked_reading(folder):
    """Compares the tokenizer with AutoTokenizer's, and returns it."""
    ours, theirs = _harness.load_tokenizer(folder), transformers.AutoTokenizer.from_pretrained(folder)
    assert ours.pieces == theirs.convert_ids_to_tokens(list(range(len(theirs))))
    assert ours.special_ids == {*theirs.all_special_ids, *theirs.added_tokens_decoder}
    assert (ours._markers, ours.eos_id) == (theirs.special_tokens_map, theirs.eos_token_id)
    for text in TEXTS:
        ids = theirs.encode(text)
        assert ours.encode(text) == ids
        for special in (True, False):
            exact = theirs.decode(ids, skip_special_tokens=not special, clean_up_tokenization_spaces=False)
            assert ours.decode(ids, special) == exact
    assert ours.has_chat_template == bool(theirs.chat_template)
    for tools in (None, TOOLS) if theirs.chat_template else ():
        options = {"enable_thinking": False, "reasoning_effort": "low"} if tools else {}
        exact = theirs.apply_chat_template(CHAT, tools, add_generation_prompt=True, return_dict=False, **options)
        assert ours.encode_chat(CHAT, tools, options) == exact
    return ours


pytestmark = pytest.mark.filterwarnings("ignore:the model's chat template never reads")


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_as_saved_and_under_its_published_class(folder_of, family):
    model_type = FAMILIES[family].config["model_type"]
    assert isinstance(checked_reading(folder_of(family)), PlainTokenizer) == (model_type != "qwen2")
    named = next((name for start, name in PUBLISHED.items() if model_type.startswith(start)), "PreTrainedTokenizerFast")
    is_plain = isinstance(checked_reading(folder_of(family, tokenizer_class=named)), PlainTokenizer)
    assert is_plain == (not model_type.startswith(("qwen", "gemma")))


def test_smollm2_whose_class_drops_part_of_its_tokenizer_json(smol):
    assert isinstance(checked_reading(smol._folder), PlainTokenizer)


@pytest.mark.parametrize("model_type", classes.USUAL_CLASS)
def test_the_class_is_the_one_that_auto_tokenizer_picks(folder_of, model_type):
    for family in ("Llama 3.x", "Mistral"):  # byte-level, and SentencePiece's kind
        edit((folder := folder_of(family)) / "config.json", model_type=model_type)
        if model_type is None:
            (folder / "config.json").unlink()
        for named in (*classes.KNOWN_CLASSES, "LlamaTokenizerFast", "PreTrainedTokenizerFast", None):
            (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": named} if named else {}))
            assert classes.tokenizer_class(folder) == type(transformers.AutoTokenizer.from_pretrained(folder)).__name__


def test_auto_tokenizer_picks_for_any_other_folder(folder_of, monkeypatch):
    for file, settings in [
        ("config.json", {"model_type": "olmo"}),
        ("config.json", {"model_name": "molmo"}),
        ("config.json", {"tokenizer_class": "GPT2Tokenizer"}),
        ("tokenizer_config.json", {"tokenizer_class": "CodeLlamaTokenizer"}),
        ("tokenizer_config.json", {"auto_map": {}}),
        ("tekken.json", {}),
    ]:
        edit((folder := folder_of("Llama 3.x")) / file, **settings)
        assert classes.tokenizer_class(folder) == classes.AUTO, (file, settings)
        shutil.rmtree(folder)
    (folder_of("Llama 3.x") / "tokenizer.json").rename(folder / "tokenizer.model")
    assert classes.tokenizer_class(folder) == classes.AUTO
    monkeypatch.chdir(folder.parent)
    shutil.copytree(folder_of("Llama 3.x"), owned := folder.with_name("allenai") / "dolma2-tokenizer")
    assert classes.tokenizer_class(owned.relative_to(folder.parent)) == classes.AUTO != classes.tokenizer_class(owned)


GPT2 = {"tokenizer_class": "GPT2Tokenizer", "unk_token": "<unk>"}
NAMED = [{"name": "default", "template": "a"}, {"name": "tool_use", "template": "{{ tools | length }}"}]
PADDING = {"strategy": {"Fixed": 99}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "<unk>"}


@pytest.mark.parametrize(
    ("settings", "stored", "is_plain"),
    [
        ({"add_bos_token": False, "add_eos_token": True}, {}, True),
        ({"add_bos_token": True}, {"post_processor": None}, True),
        ({"clean_up_tokenization_spaces": True, "model_max_length": 3, "add_prefix_space": True}, {}, True),
        ({"additional_special_tokens": ["<unk>"], "pad_token": "<unk>", "bos_token": None}, {}, True),
        (GPT2, {"pre_tokenizer": {"type": "Whitespace"}, "decoder": None}, True),
        (GPT2 | {"add_prefix_space": True}, {}, True),
        (GPT2, {"normalizer": {"type": "NFC"}}, False),
        ({"tokenizer_class": "GPT2Tokenizer"}, {}, False),  # which adds its own unknown token
        ({"split_special_tokens": True}, {}, False),
        ({"eos_token": "<new>"}, {}, False),
        ({"eos_token": "the"}, {}, False),
        ({"eos_token": {"__type": "AddedToken", "content": "<new>", "lstrip": True}}, {}, False),
        ({"image_token": "<new>"}, {}, False),
        ({"additional_special_tokens": ["<new>"]}, {}, False),
        ({"extra_special_tokens": {"image_token": "<unk>"}}, {}, False),
        ({"added_tokens_decoder": {"0": {"content": "<unk>", "rstrip": True, "special": True}}}, {}, False),
        ({}, {"truncation": {"max_length": 3, "strategy": "LongestFirst", "stride": 0}}, False),
        ({}, {"padding": PADDING}, False),
    ],
    ids=str,
)
def test_settings_beside_and_within_tokenizer_json(folder_of, settings, stored, is_plain):
    folder = folder_of("Llama 3.x", **settings)
    edit(folder / "tokenizer.json", **stored)
    assert isinstance(checked_reading(folder), PlainTokenizer) == is_plain


@pytest.mark.parametrize(
    ("file", "content"), [("special_tokens_map.json", {"eos_token": "<unk>"}), ("added_tokens.json", {"<new>": 300})]
)
def test_older_files_count(folder_of, file, content):
    edit((folder := folder_of("Llama 3.x")) / file, **content)
    assert not isinstance(checked_reading(folder), PlainTokenizer)


def test_templates_in_files_replace_those_in_the_settings(folder_of):
    folder = folder_of("Llama 3.x", chat_template=NAMED)
    assert isinstance(checked_reading(folder), PlainTokenizer)
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("é{{ tools[0].type }}\r\n.", encoding="utf-8")
    assert isinstance(checked_reading(folder), PlainTokenizer)
    shutil.rmtree(folder / "additional_chat_templates")
    (folder / "chat_template.jinja").unlink()
    assert isinstance(checked_reading(folder), PlainTokenizer)


@pytest.mark.parametrize(
    "template",
    [
        "{{ tools | tojson }}{{ messages | tojson(indent=2, sort_keys=true) }}{{ messages[0] | tojson(true) }}",
        "{{ tools | tojson(separators=(',', ':')) }}{{ documents is none }}{{ unk_token is defined }}",
        "  {% for m in messages %}\n  {{ m.role }}\n  {% if loop.index > 1 %}{% break %}{% endif %}\n{% endfor %}\n.\n",
        "{% generation %}{{ messages[1].content }}{% endgeneration %}",
        "{% set seen = namespace(roles=dict(a=1)) %}{{ seen.roles }}",
    ],
)
def test_what_templates_may_use(folder_of, template):
    (folder := folder_of("Llama 3.x")).joinpath("chat_template.jinja").write_text(template)
    checked_reading(folder)


@dataclasses.dataclass
class Level:
    to: int


@pytest.mark.parametrize(
    "fields",
    [{"reasoning": "Hm"}, {"thinking": "Hm"}, {"extra": [np.int64(1), MappingProxyType({"a": Level(2)})]}],
    ids=["reasoning", "thinking", "objects"],
)
def test_messages_that_transformers_rewrites(folder_of, fields):
    (folder := folder_of("Llama 3.x")).joinpath("chat_template.jinja").write_text("{{ messages }}")
    chat = [CHAT[0], CHAT[1] | fields]
    exact = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(chat, return_dict=False)
    assert _harness.load_tokenizer(folder).encode_chat(chat) == exact


@pytest.mark.parametrize(
    "template", ["{{ messages.__class__.__name__ }}", "{{ messages.append(1) }}", "{{ namespace(_hidden=1) }}"]
)
def test_a_template_stays_in_its_sandbox(folder_of, template):
    (folder := folder_of("Llama 3.x")).joinpath("chat_template.jinja").write_text(template)
    with pytest.raises(ValueError, match=r"template refuses .*(unsafe|underscore)"):
        _harness.load_tokenizer(folder).encode_chat(CHAT)
