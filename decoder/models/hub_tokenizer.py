"""Text to ids and back, through a checkpoint's own tokenizer and chat template."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby

from decoder.models.tokenizer import Tokenizer


class HubTokenizer(Tokenizer):
    @abstractmethod
    def _id_of(self, piece: str) -> int | None: ...

    @abstractmethod
    def _ids(self, text: str, adds_markers: bool) -> list[int]: ...

    @abstractmethod
    def _text(self, ids: Sequence[int], special: bool) -> str: ...

    @property
    def eos_id(self) -> int | None:
        """The end token that the tokenizer names, which a generation config may leave out."""
        end = self._markers.get("eos_token")
        return None if end is None else self._id_of(end)

    def encode(self, text: str) -> list[int]:
        start = self._markers.get("bos_token")
        return self._ids(text, adds_markers=not (start and text.startswith(start)))

    def _encode_rendered(self, text: str) -> list[int]:
        return self._ids(text, adds_markers=False)  # the template has already placed any start token

    @cached_property
    def _byte_values(self) -> Mapping[int, int]:
        """The byte that each byte-fallback token stands for. Empty for other kinds of tokenizer."""
        ids = (self._id_of(f"<0x{byte:02X}>") for byte in range(256))
        values = {token: byte for byte, token in enumerate(ids) if token is not None}
        return values if len(values) == 256 else {}

    def _with_whole_characters(self, ids: Sequence[int], special: bool) -> list[int]:
        """One stray byte makes the tokenizer replace a whole run of bytes, with the sound characters in it."""
        values, mended = self._byte_values, []
        tokens = list(values)
        # Tokens that print nothing don't end a run.
        printed = (token for token in ids if token in values or self._text([tokens[0], token], special) != "\0")
        for is_bytes, run in groupby(printed, values.__contains__):
            if is_bytes:
                mended += [
                    tokens[byte] for byte in bytes(map(values.__getitem__, run)).decode(errors="replace").encode()
                ]
            else:
                mended += run
        return mended

    def decode(self, ids: Sequence[int], special: bool = True) -> str:
        text = self._text(ids, special)
        if "\ufffd" in text and self._byte_values:
            return self._text(self._with_whole_characters(ids, special), special)
        return text
