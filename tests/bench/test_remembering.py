"""The suffix drafter meets each pair with the same memory, however the run was disturbed."""

import pytest

from bench.experiments.speculation import measure
from bench.runs.store import Store
from decoder.strategies.suffix.memory import Memory

WORDS = "crossover", "--strategy", "suffix", "--temperatures", "0.7", "--prompts", "chat", "--overwrite"


@pytest.fixture
def memories(monkeypatch):
    """What the drafter knew when each pair's generation began, at the pair's last attempt."""
    found, real_measure, real_begin = {}, measure._measure, Memory.begin

    def measuring(*cell):
        def begin(memory, *request):
            found[cell[-1]] = memory.text.tokens[:200].tolist(), [part.tolist() for part in memory.learnt]
            return real_begin(memory, *request)

        monkeypatch.setattr(Memory, "begin", begin)
        return real_measure(*cell)

    monkeypatch.setattr(measure, "_measure", measuring)
    monkeypatch.setattr("bench.commands.measuring.report", lambda *_: None)
    monkeypatch.setattr("bench.runs.foreign_load._MOST_REPEATS", 0)
    return found


def test_a_repeated_block_and_a_resumed_run_change_nothing(command, memories, monkeypatch):
    assert command(*WORDS, pairs=3)[0] == 0
    undisturbed = dict(memories)
    assert undisturbed[1000] != undisturbed[1001] != undisturbed[1002]

    with monkeypatch.context() as patch:
        patch.setattr("bench.runs.foreign_load.LoadGuard.measure", lambda _, take: take() and take())
        assert command(*WORDS, pairs=3)[0] == 0
    assert memories == undisturbed

    def stop_at_the_last(store, block, add=Store.add):
        if block.pair == 1002:
            raise KeyboardInterrupt
        add(store, block)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "add", stop_at_the_last)
        assert command(*WORDS, pairs=3)[0] == 130
    memories.clear()
    assert command(*WORDS[:-1], pairs=3)[0] == 0
    assert memories == {1002: undisturbed[1002]}
