"""Decodes a server's JSON, tolerating invalid characters so that the reply is not discarded."""

import json
from typing import Any

import orjson


def decode_json(data: bytes) -> Any:
    """Decode the JSON `data`, or raise ValueError. Decoded strings may contain lone surrogates."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        try:
            return json.loads(data.decode("utf-8-sig", "replace"), strict=False)
        except RecursionError:
            raise ValueError("the JSON document is nested too deeply") from None
