from replay.fixtures import log
from server.fixtures import fake, paced

__all__ = ["fake", "log", "paced"]
