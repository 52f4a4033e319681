"""The HTTP API and console of an engine. They hold no rules: each route checks a token, and calls the engine."""
