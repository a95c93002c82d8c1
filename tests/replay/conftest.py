from replay.fixtures import found, log, replay
from server.fixtures import fake, serve

__all__ = ["fake", "found", "log", "replay", "serve"]
