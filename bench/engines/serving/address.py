"""A server's URL and credentials."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qsl, unquote, urlsplit

from bench.errors import InputError

USUAL_KEY = "OPENAI_API_KEY"
_LONG_SECRET = 8  # a shorter one may be part of an ordinary word


@dataclass(frozen=True)
class Address:
    shown: str  # as it was given, with no user, password or query
    base: str
    query: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    key_name: str = USUAL_KEY  # the variable that its key comes from, or "" if none does

    def url(self, path: str) -> str:
        """A path that starts with "/" is specific to an engine, and lies outside /v1."""
        start = self.base.removesuffix("/v1") if path.startswith("/") else f"{self.base}/"
        return start + path + (f"?{self.query}" if self.query else "")

    def hide(self, text: str) -> str:
        """Removes secrets from the text of a server or a library, which may repeat what it was sent."""
        for secret in sorted(self.secrets, key=len, reverse=True):
            pattern = re.escape(secret) if len(secret) >= _LONG_SECRET else rf"(?<!\w){re.escape(secret)}(?!\w)"
            text = re.sub(pattern, "[hidden]", text)
        return text


def parse_address(url: str, key: str = "", place: int = 1) -> Address:
    """A bad URL is named by its position, since nobody can tell which part of it is the password."""
    advice = "Give one such as http://127.0.0.1:8080/v1, with any / ? # or @ in its password percent-encoded"
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or "@" in parts.path + parts.query + parts.fragment or not url.isprintable():
        raise InputError(f"server {place}'s URL can't be read. {advice}")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"server {place}'s key holds a character that a header can't carry: set it again")
    origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    path = re.sub(r"(/chat)?/completions$", "", parts.path.rstrip("/")) or "/v1"
    secrets = [key, parts.query, *(value for _, value in parse_qsl(parts.query))]
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    if parts.username or parts.password:
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        token = base64.b64encode(f"{user}:{password}".encode()).decode()
        headers = {"Authorization": f"Basic {token}"}
        secrets += [token, password or user, parts.password or ""]
    return Address(origin + parts.path, origin + path, parts.query, headers, tuple(filter(None, secrets)))


def _usual_key_names(urls: Sequence[str]) -> list[str]:
    """The usual key goes to the first URL's host alone, and never from https to http."""
    parts = [urlsplit(parse_address(url, place=place).base) for place, url in enumerate(urls, 1)]
    host, schemes = parts[0].hostname, (parts[0].scheme, "https")
    return [USUAL_KEY if url.hostname == host and url.scheme in schemes else "" for url in parts]


def addresses_of(urls: Sequence[str], key_names: Sequence[str], environment: Mapping[str, str]) -> list[Address]:
    """`key_names` are variables: none, one for all the servers, or one for each. "" stands for no key."""
    if len(key_names) not in (0, 1, len(urls)):
        raise InputError(f"give --api-key-env once, or once for each of the {len(urls)} servers")
    for place, name in enumerate(key_names, 1):
        if name and not environment.get(name, "").strip():  # it isn't repeated, since it may be the key itself
            raise InputError(f"--api-key-env number {place} names no variable that is set: give a name, not the key")
    names = [*key_names] * (len(urls) // len(key_names)) if key_names else _usual_key_names(urls)
    found = [
        replace(parse_address(url, environment.get(name, "").strip(), place), key_name=name)
        for place, (url, name) in enumerate(zip(urls, names, strict=True), 1)
    ]
    secrets = tuple(secret for address in found for secret in address.secrets)
    return [replace(address, secrets=secrets) for address in found]
