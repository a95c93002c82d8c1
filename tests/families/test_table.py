"""Every cell of the family table in docs/library.md, checked as it is written there."""

import re
import warnings
from functools import cache

import numpy as np
import pytest
from families import checks, table
from families.catalogue import FAMILIES, ORIGINAL_CONTEXT
from families.reference import DAY, Reference
from families.tiny import build_network, save_checkpoint
from helpers import needs_llama_cpp

import decoder
from decoder import _harness

BACKENDS = ("native", "transformers", "llama.cpp")
TOLERANCE = {"native": 1e-3, "transformers": 1e-3, "llama.cpp": 0.05}  # llama.cpp's cache is float16
TEXT = "if a != b: run ./x, the café's 漢字 🙂 a"


def cells(status):
    marks = {"llama.cpp": needs_llama_cpp}
    chosen = (cell for cell in table.CELLS if cell.status == status)
    return [pytest.param(cell, id=str(cell), marks=marks.get(cell.backend, ())) for cell in chosen]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @cache
    def save(family):
        folder = tmp_path_factory.mktemp("family")
        return folder, Reference(*save_checkpoint(FAMILIES[family], folder))

    return save


def changed(reference, family, **settings):
    stored = FAMILIES[family].config | settings | {"vocab_size": reference.network.config.vocab_size, "pad_token_id": 0}
    network = build_network(stored)
    network.load_state_dict(reference.network.state_dict())
    network.generation_config = reference.network.generation_config
    return Reference(network, reference.tokenizer)


class Case:
    def __init__(self, cell, folder, reference):
        self.cell, self.tolerance, self.unchanged = cell, TOLERANCE[cell.backend], reference
        family, options = FAMILIES[cell.family], {"backend": cell.backend, "threads": 2}
        if cell.backend == "llama.cpp":
            from families.tiny_gguf import save_gguf

            folder = save_gguf(family, reference.network, reference.tokenizer, folder / "tiny.gguf")
        if cell.backend == "transformers":
            options["dtype"] = "float32"
        if table.SHORT_ONLY in cell.notes:
            options["context_length"] = ORIGINAL_CONTEXT
        if table.NO_WINDOW in cell.notes:
            reference = changed(reference, cell.family, sliding_window=None)
        if table.ROUNDS_YARN in cell.notes:
            reference = changed(reference, cell.family, rope_scaling=family.config["rope_scaling"] | {"truncate": True})
        self.folder, self.reference = folder, reference
        self.model = decoder.load(folder, **options)
        self.alone = checks.on_one_thread(self.model)
        self.prompt, answer, logits = reference.long
        room = self.model.context_length - len(self.prompt)
        self.answer, self.logits = answer[:room], logits[:room]


@pytest.fixture(scope="module", params=cells(table.TINY))
def case(request, saved):
    with _harness.torch_threads(1):
        yield Case(request.param, *saved(request.param.family))


def test_the_table_has_every_family_and_backend_and_says_nothing_unchecked():
    assert [(cell.family, cell.backend) for cell in table.CELLS] == [
        (family, backend) for family in ("SmolLM2", *FAMILIES) for backend in BACKENDS
    ]
    notes = {table.PLAIN_ONLY, table.NO_WINDOW, table.SHORT_ONLY, table.ROUNDS_YARN}
    for cell in table.CELLS:
        if cell.family == "SmolLM2":
            assert (cell.status, cell.notes) == (table.REAL, ())  # see test_real_weights.py
        elif cell.status == table.REFUSED:
            assert (cell.backend, len(cell.notes)) == ("native", 1)
        else:
            assert cell.status == table.TINY
            assert set(cell.notes) <= notes


def test_logits_equal_transformers_past_the_window_and_the_original_context(case):
    logits = checks.stepwise_logits(case.alone, case.prompt, case.answer)
    assert np.abs(logits - case.logits).max() < case.tolerance
    if case.reference is not case.unchanged:  # the table's note is needed
        prompt, answer, exact = case.unchanged.long
        assert np.abs(checks.stepwise_logits(case.alone, prompt, answer) - exact).max() > case.tolerance


def test_a_chat_is_answered_and_stops_where_generate_stops(case):
    question, prompt, answer = case.reference.chat
    assert case.model.encode(question, chat=True, template_options=_harness.dated(DAY)) == prompt
    out = decoder.generate(case.alone, prompt, checks.GREEDY)
    assert (out.tokens, out.stop_reason) == (prompt + answer, "eos")
    listed, ends = set(case.reference.network.generation_config.eos_token_id), set(case.model.eos)
    if case.cell.backend != "llama.cpp":  # which knows end tokens by their text
        assert ends == listed
    assert not ends & set(prompt) - listed


def test_every_strategy_gives_the_greedy_tokens_after_rollbacks_too(case):
    assert (
        decoder.generate(case.alone, case.prompt, checks.GREEDY, len(case.answer), ()).tokens[len(case.prompt) :]
        == case.answer
    )
    if table.PLAIN_ONLY in case.cell.notes:
        for strategy in (decoder.Optimistic(1), decoder.PromptLookup(), decoder.DraftModel(case.model)):
            with pytest.raises(ValueError, match="must roll back"):
                decoder.stream(case.model, case.prompt, strategy=strategy)
        assert "recurrent" in _harness.no_rollback(case.model)
        return
    logits = checks.logits_after_rollbacks(case.alone, case.prompt, case.answer)
    assert np.abs(logits - case.logits).max() < case.tolerance
    if case.cell.backend == "transformers":  # whose windows are in a mask of ours
        logits = checks.logits_among_rivals(case.alone, case.prompt, case.answer)
        assert np.abs(logits - case.logits).max() < case.tolerance
    checks.assert_strategies_give(case.model, case.prompt, case.answer)


def test_streamed_text_equals_decode(case):
    model, (_, prompt, answer) = case.model, case.reference.chat
    ids = model.encode(TEXT)
    assert model.decode(ids, special=False) == TEXT
    checks.assert_streams_as_it_decodes(model, prompt, answer + ids)
    anything = np.random.default_rng(0).permutation(model.vocab_size).tolist()  # stray bytes, markers and padding
    checks.assert_streams_as_it_decodes(model, prompt, anything)


def assert_native_says_why(folder, reason):
    quoted = re.escape(re.search("`(.*?)`", reason)[1])
    with pytest.raises(ValueError, match=quoted):
        decoder.load(folder, "native")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = decoder.load(folder, threads=1)
    (line,) = (str(warning.message) for warning in caught if "native" in str(warning.message))
    assert re.fullmatch(f".*{quoted}.*using 'transformers', which is slower", line)
    assert model.backend == "transformers"
    assert decoder.generate(model, model.encode("Hi", chat=True), max_new_tokens=2, eos=()).stats.steps == 1


@pytest.mark.parametrize("cell", [cell for cell in table.CELLS if cell.backend == "native"][1:], ids=str)
def test_load_picks_native_or_says_in_one_line_why_not(cell, saved):
    folder, _ = saved(cell.family)
    if cell.status == table.REFUSED or table.SHORT_ONLY in cell.notes:
        assert_native_says_why(folder, cell.notes[0])
    else:
        assert decoder.load(folder).backend == "native"
