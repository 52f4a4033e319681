"""The HTTP client to an engine. It holds no rules: each route checks a token, and calls the service."""
