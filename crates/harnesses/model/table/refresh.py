#!/usr/bin/env python3
"""refresh.py [FILE]: writes models.json from LiteLLM's list of models, which it downloads unless FILE is given."""

import json
import re
import sys
from pathlib import Path
from typing import Any
from urllib.request import urlopen

Json = dict[str, Any]

SOURCE = "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json"

# Makers, and for those whose weights anyone can serve, the hosts at which their limits and prices hold.
MAKERS: dict[str, list[str]] = {
    "anthropic": [],
    "openai": [],
    "gemini": [],
    "xai": [],
    "deepseek": ["api.deepseek.com"],
    "minimax": ["api.minimax.io"],
    "moonshot": ["api.moonshot.ai"],
    "zai": ["api.z.ai"],
}
LEFT_OUT = re.compile(
    r"^ft:|audio|beta|computer-use|container|deep-research|-exp|gemma|gpt-3|gv2|learnlm|multi-agent|realtime|robotics"
    r"|-search|moonshot-v1|@|3-7-sonnet-2024"
)

# Models that the list lacks so far, each with the one whose limits and prices its maker's documentation gives it.
SUCCESSORS = {"claude-opus-5-6": "claude-opus-5-5", "claude-sonnet-5-6": "claude-sonnet-5-5"}

RATES = {
    "input": ["input_cost_per_token"],
    "output": ["output_cost_per_token"],
    "cache_read": ["cache_read_input_token_cost"],
    "cache_write": ["cache_creation_input_token_cost"],
    "cache_write_long": ["cache_creation_input_token_cost_above_1hr", "cache_creation_input_token_cost_above_12hr"],
}


def plain_name(name: str) -> str:
    """The same as `plain` in src/table/name.rs."""
    name = name.lower().rsplit("/", 1)[-1].removeprefix("anthropic.")
    if name.startswith("claude"):
        name = re.sub(r"-v\d(:\d)?$", "", name)
    return re.sub(r"-(\d{8}|\d{4}-\d\d-\d\d)$", "", name).replace(".", "-")


def version(name: str) -> tuple[int, int]:
    found = re.search(r"-(\d)(?:-(\d\d?))?(?:-|$)", name)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def rates(listed: Json, suffix: str) -> Json:
    """In dollars for a million tokens."""
    return {
        rate: round(listed[field + suffix] * 1e6, 6)
        for rate, fields in RATES.items()
        for field in fields
        if field + suffix in listed
    }


def price(listed: Json) -> Json | None:
    base = rates(listed, "")
    if "input" not in base or "output" not in base:
        return None
    steps = (re.fullmatch(r"input_cost_per_token_above_(\d+)k_tokens", field) for field in listed)
    tiers = [
        {"above_tokens": step * 1000, **base, **rates(listed, f"_above_{step}k_tokens")}
        for step in sorted(int(step[1]) for step in steps if step)
    ]
    return {**base, "tiers": tiers} if tiers else base


def levels(listed: Json, unless_denied: set[str]) -> list[str]:
    every = ["none", "minimal", "low", "medium", "high", "xhigh", "max"]
    return [level for level in every if listed.get(f"supports_{level}_reasoning_effort", level in unless_denied)]


def claude(name: str, listed: Json) -> Json:
    if not listed.get("supports_reasoning"):
        return {"efforts": []}
    if not listed.get("supports_adaptive_thinking"):
        return {"efforts": ["none", "low", "medium", "high", "max"], "thinking": "budget"}
    always = listed.get("thinking_always_on", False)
    return {
        "efforts": levels(listed, {"low", "medium", "high"} | (set() if always else {"none"})),
        "thinking": "bound" if version(name) >= (5, 1) else "adaptive",
        "progress_updates": (always and (version(name) >= (5, 1) or "fable" in name)) or None,
    }


def gpt(name: str, listed: Json) -> Json:
    number = version(name) if name.startswith("gpt-") else (0, 0)
    entry: Json = {"patches": number >= (5, 0) or None}
    # For some models the list gives the whole window, of which the output takes its share.
    if listed["max_input_tokens"] in (400_000, 1_050_000):
        entry["context_tokens"] = listed["max_input_tokens"] - listed["max_output_tokens"]
    if not listed.get("supports_reasoning") or "chat" in name:
        return {**entry, "efforts": [], "patches": None}
    usual = {"low", "medium", "high"} | ({"max"} if number >= (5, 6) and "cyber" not in name else set())
    entry["efforts"] = listed.get("reasoning_effort_levels") or levels(listed, usual)
    if number >= (5, 4) and "none" in entry["efforts"]:
        entry["chat_tools"] = "no_reasoning" if number >= (5, 6) else "no_effort"
    return entry


def describe(name: str, maker: str, listed: Json) -> Json:
    entry: Json = {
        "maker": maker,
        "hosts": MAKERS[maker] or None,
        "context_tokens": listed["max_input_tokens"],
        "output_tokens": listed.get("max_output_tokens"),
        "pictures": listed.get("supports_vision", False),
        "efforts": listed.get("reasoning_effort_levels") if listed.get("supports_reasoning") else [],
    }
    if maker == "anthropic":
        entry |= claude(name, listed)
    elif maker == "openai":
        entry |= gpt(name, listed)
    elif maker in ("deepseek", "moonshot") and listed.get("supports_reasoning"):
        entry["reasoning_content"] = True
    entry["price"] = price(listed)
    return {field: value for field, value in entry.items() if value is not None}


def table(source: dict[str, Json]) -> dict[str, Json]:
    models: dict[str, Json] = {}
    # A name with no date comes before its snapshots. Bedrock still serves models that Anthropic has retired.
    for key in sorted(source, key=lambda key: (key.startswith("anthropic."), len(key), key)):
        listed = source[key]
        maker = "anthropic" if key.startswith("anthropic.claude-") else listed.get("litellm_provider", "")
        name = plain_name(key)
        is_agent = listed.get("mode") in ("chat", "responses") and listed.get("supports_function_calling")
        if maker in MAKERS and is_agent and "max_input_tokens" in listed and not LEFT_OUT.search(key):
            models.setdefault(name, describe(name, maker, listed))
    for name, predecessor in SUCCESSORS.items():
        models.setdefault(name, models[predecessor])
    return models


def main() -> None:
    if len(sys.argv) > 1:
        text = Path(sys.argv[1]).read_bytes()
    else:
        with urlopen(SOURCE, timeout=60) as response:
            text = response.read()
    models = table(json.loads(text))
    lines = (f'"{name}":{json.dumps(models[name], separators=(",", ":"))}' for name in sorted(models))
    Path(__file__).with_name("models.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"{len(models)} models")


if __name__ == "__main__":
    main()
