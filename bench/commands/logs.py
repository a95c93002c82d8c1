"""Open request logs as token ids."""

from collections.abc import Mapping
from pathlib import Path

from bench.commands.reading import PromptReading
from bench.errors import InputError
from bench.experiments.replay.encoding import Encoder
from bench.experiments.replay.log import TokenLog
from bench.prompts.catalogue import SHIPPED_AS_CHAT, SYNTHETIC, shipped_file
from bench.prompts.files import PromptStream, stream_logs
from decoder import _harness


def open_logs(
    options: PromptReading, sources: Mapping[str, str], tokenizer: str | None, most: int | None = None
) -> list[TokenLog]:
    if synthetic := [source for source in sources.values() if source in SYNTHETIC]:
        raise InputError(f"{synthetic[0]!r} is a synthetic set, not a log: `compare` measures those")
    reading = options.read_options()
    loaded, logs = _harness.load_tokenizer(tokenizer) if tokenizer and sources else None, []
    paths = {source: Path(source).expanduser() for source in sources.values() if source not in SHIPPED_AS_CHAT}
    streams = {stream.path: stream for stream in stream_logs(list(paths.values()), reading)}
    for name, source in sources.items():
        if source in SHIPPED_AS_CHAT:
            encoder = Encoder(loaded, None if SHIPPED_AS_CHAT[source] else False, reading.template_options or {})
            logs.append(TokenLog(name, PromptStream(shipped_file(source)), encoder, most, is_shipped=True))
        elif paths[source] in streams:  # a batch's output has none: it is joined to its input
            logs.append(
                TokenLog(
                    name, streams[paths[source]], Encoder(loaded, options.chat, reading.template_options or {}), most
                )
            )
    return logs
