"""Tells whether SQL may give other rows tomorrow from the same tables."""

from __future__ import annotations

import re
from collections.abc import Sequence

from puppi.plugin import Token, tokenize

_CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_CLOCK_CALLS = {
    *("now", "today", "ago", "timeofday", "clock_timestamp", "statement_timestamp", "transaction_timestamp"),
    *("get_current_time", "get_current_timestamp", "current_localtime", "current_localtimestamp"),
}
_CLOCK_TEXT = re.compile(r"'\s*(now|today|tomorrow|yesterday)\b[\d\s:.]*'", re.IGNORECASE)
_CHANCE_CALLS = {"random", "random_normal", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "nextval"}
_SETTING_CALLS = {"getenv", "getvariable", "current_setting"}
_FILE_CALL = re.compile(r"read_\w+|\w+_scan|parquet_\w+|st_read\w*|glob|sniff_csv|query|query_table|\w+_query")
_FILE_NAME = re.compile(r".*\.(csv|tsv|parquet|json|jsonl|ndjson|xlsx|gz|zst)", re.IGNORECASE)
READS_FILES = "it reads files that are not assets"


def outside_cause(sql: str, *, postgres: bool) -> str | None:
    """Say what a statement depends on beside its tables, or return None."""
    code = [token for token in tokenize(sql) if not token.blank]
    causes = [cause for at in range(len(code)) if (cause := _cause_at(code, at, postgres))]
    return READS_FILES if READS_FILES in causes else next(iter(causes), None)


def _cause_at(code: Sequence[Token], at: int, postgres: bool) -> str | None:
    token = code[at]
    before = code[at - 1].text.lower() if at else ""
    after = code[at + 1].text.lower() if at + 1 < len(code) else ""
    if not postgres and before in ("from", "join", ",") and _FILE_NAME.fullmatch(token.text[1:-1]):
        return READS_FILES if token.kind in ("string", "quoted") else None
    if token.kind == "string":
        if not postgres and before in ("from", "join") and ("/" in token.text or "*" in token.text):
            return READS_FILES
        return "it reads the clock" if postgres and _CLOCK_TEXT.fullmatch(token.text) else None
    if token.kind != "word":
        return None
    word, is_call = token.text.lower(), after == "("
    if word in _CLOCK_WORDS or (is_call and (word in _CLOCK_CALLS or (word == "age" and _has_one_argument(code, at)))):
        return "it reads the clock"
    if before in ("from", "join") and word.startswith("pg_" if postgres else ("duckdb_", "pragma_")):
        return "it reads the database's catalog"
    if word == "tablesample" or (before, word) == ("using", "sample"):
        return "it takes a random sample"
    if is_call and (word in _CHANCE_CALLS or (word.startswith("uuid_generate_v") and word[-1] in "147")):
        return "it makes random values"
    if is_call and word in _SETTING_CALLS:
        return "it reads a setting"
    return READS_FILES if is_call and not postgres and _FILE_CALL.fullmatch(word) else None


def _has_one_argument(code: Sequence[Token], at: int) -> bool:
    depth = 0
    for token in code[at + 1 :]:
        depth += (token.text in "([") - (token.text in ")]")
        if depth == 0 or (depth == 1 and token.text == ","):
            break
    return depth == 0
