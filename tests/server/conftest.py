from server.fixtures import fake, serve

__all__ = ["fake", "serve"]
