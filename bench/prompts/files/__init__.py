"""Read the prompt files and request logs that users bring. docs/prompt-files.md lists the formats and the limits."""

from bench.prompts.files.reader import PromptStream, stream_logs
from bench.prompts.files.reading import ReadOptions

__all__ = ["PromptStream", "ReadOptions", "stream_logs"]
