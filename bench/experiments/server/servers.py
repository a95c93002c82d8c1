"""What a report says of the servers themselves: their names, how they differ, and where they ran."""

from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from bench.engines import engine_named
from bench.engines.records import Server, Setting
from bench.render import words
from bench.render.document import Column, Table
from bench.runs.records import Machine


def label_servers(servers: Sequence[Server], given: Sequence[str]) -> None:
    """By engine, version and drafter, unless names are given. Servers alike in those go by their URLs."""
    labels: Sequence[str | None] = given or [engine_named(server.engine).title(server) for server in servers]
    for server, label in zip(servers, labels, strict=True):
        server.label = label if labels.count(label) == 1 else None


def differences(baseline: Server, server: Server) -> dict[str, tuple[Setting, Setting]]:
    """Each setting that both reveal and that differs, with the baseline's value first."""
    names = ["engine", "version", "model", "model_size", "drafter", "slots", "context"]
    both = {name.replace("_", " "): (getattr(baseline, name), getattr(server, name)) for name in names}
    if server.engine == baseline.engine:
        both |= {name: (value, server.settings.get(name)) for name, value in baseline.settings.items()}
        if server.drafter == baseline.drafter:
            both["speculation settings (a hash)"] = baseline.configuration, server.configuration
    return {name: values for name, values in both.items() if None not in values and values[0] != values[1]}


def _shown(value: Setting) -> str:
    return ("on" if value else "off") if isinstance(value, bool) else str(value)


def how_it_differs(baseline: Server, server: Server) -> str:
    changes = [f"{name} ({_shown(was)} → {_shown(now)})" for name, (was, now) in differences(baseline, server).items()]
    if not changes:
        return "Servers don't report most of their flags, so compare the two launch commands to see what differs."
    return f"It differs from the baseline in {words.listed(changes)}, and in any flag that servers don't report."


def differences_table(servers: Sequence[Server]) -> list[Table]:
    rows = [
        [server.title, name, *map(_shown, values)]
        for server in servers[1:]
        for name, values in differences(servers[0], server).items()
    ]
    headings = {
        "candidate": "Candidate",
        "setting": "Setting",
        "baseline": "The baseline's",
        "value": "The candidate's",
    }
    title = "Known differences. Servers report few of their flags, so there may be more"
    return [Table("server-differences", title, [Column(*column) for column in headings.items()], rows)] if rows else []


def servers_table(servers: Sequence[Server]) -> Table:
    rows = [
        [s.title, s.name, engine_named(s.engine).label, s.version, s.model, s.drafter or "not known", s.slots]
        for s in servers
    ]
    columns = [Column("label", "Name")]
    columns += [Column(key, key.capitalize()) for key in ("server", "engine", "version", "model", "drafter", "slots")]
    return Table("servers", "The servers, as they describe themselves", columns, rows)


def _is_local(server: Server) -> bool:
    host = urlsplit(server.name.partition(" ")[0]).hostname or ""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def hardware(servers: Sequence[Server], machine: Machine) -> str:
    """`machine` is the client's. It is the servers' too only if they are on loopback."""
    if not all(map(_is_local, servers)):
        return "The serving hardware is not known: the machine that this report names is only the client's."
    if not machine.gpus:
        return "Client and server shared a machine, whose GPU, if it has one, is not known."
    cards = words.listed([*dict.fromkeys(gpu.name for gpu in machine.gpus)])
    count = words.counted(len(machine.gpus), "GPU")
    return f"It was served from an address on the client's machine, which has {count}: {cards}."
