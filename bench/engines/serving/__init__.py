"""The one client and the one launcher, for any engine with OpenAI's API."""
