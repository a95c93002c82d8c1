"""Open request logs as token ids."""

from collections.abc import Mapping

from bench.commands.reading import PromptReading
from bench.errors import InputError
from bench.experiments.replay.encoding import Encoder
from bench.experiments.replay.log import TokenLog
from bench.prompts.catalogue import SHIPPED_AS_CHAT, SYNTHETIC, parse_set, shipped_file
from bench.prompts.files import PromptStream, stream_logs
from decoder import _harness


def open_logs(
    options: PromptReading, sources: Mapping[str, str], tokenizer: str | None, most: int | None = None
) -> list[TokenLog]:
    arguments = {name: parse_set(typed) for name, typed in sources.items()}
    if synthetic := [argument.source for argument in arguments.values() if argument.source in SYNTHETIC]:
        raise InputError(f"{synthetic[0]!r} is a synthetic set, not a log: `compare` measures those")
    reading = options.read_options()
    loaded, logs = _harness.load_tokenizer(tokenizer) if tokenizer and sources else None, []
    paths = [argument.path for argument in arguments.values() if argument.source not in SHIPPED_AS_CHAT]
    streams = {stream.path: stream for stream in stream_logs(paths, reading)}
    for name, argument in arguments.items():
        if argument.source in SHIPPED_AS_CHAT:
            chat = argument.chat_or(None if SHIPPED_AS_CHAT[argument.source] else False)
            encoder = Encoder(loaded, chat, reading.template_options or {})
            logs.append(TokenLog(name, PromptStream(shipped_file(argument.source)), encoder, most, is_shipped=True))
        elif argument.path in streams:  # a batch's output has none: it is joined to its input
            encoder = Encoder(loaded, argument.chat_or(options.chat), reading.template_options or {})
            logs.append(TokenLog(name, streams[argument.path], encoder, most))
    return logs
