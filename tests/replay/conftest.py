from replay.fixtures import found, log, replay

__all__ = ["found", "log", "replay"]
