from server.fixtures import fake, paced, serve

__all__ = ["fake", "paced", "serve"]
