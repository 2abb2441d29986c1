"""A small coding agent for Towline's `program` harness: one model, one tool, and an inbox."""

import json
import os
import subprocess
import threading
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Any

Json = dict[str, Any]

# The program is started again after a park, a stop or a restart of the server. Only its files last.
HISTORY = Path.home() / "history.json"
OUTPUT_CHARS_MAX = 30_000
SCHEMA: Json = {"type": "object", "properties": {"model": {"type": "string", "default": "gpt-5.5"}}}
BASH: Json = {
    "name": "bash",
    "description": "Runs a command in the project's folder.",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
}


class Agent:
    def __init__(self, settings: Json) -> None:
        self.model: str = settings.get("model", SCHEMA["properties"]["model"]["default"])
        self.history: list[Json] = json.loads(HISTORY.read_text()) if HISTORY.exists() else []
        self.lock = threading.Lock()
        self.inbox: list[tuple[str, Future[str]]] | None = None  # None while no loop runs

    def remember(self, message: Json) -> None:
        self.history.append(message)
        HISTORY.with_suffix(".new").write_text(json.dumps(self.history))
        HISTORY.with_suffix(".new").replace(HISTORY)

    def begin(self, prompt: str) -> bool:
        with self.lock:
            if self.inbox is not None:
                return False
            self.inbox = []
        # A call that an earlier life left open needs a result, or the provider refuses the history.
        last = next((message for message in reversed(self.history) if message["role"] != "tool"), {})
        answered = {message.get("tool_call_id") for message in self.history}
        for call in last.get("tool_calls") or []:
            if call["id"] not in answered:
                self.remember({"role": "tool", "tool_call_id": call["id"], "content": "Interrupted."})
        self.remember({"role": "user", "content": prompt})
        return True

    def enqueue(self, prompt: str) -> str:
        fate: Future[str] = Future()
        with self.lock:
            if self.inbox is None:
                return "missed"
            self.inbox.append((prompt, fate))
        return fate.result()

    def take(self, close_if_empty: bool = False) -> list[tuple[str, Future[str]]]:
        """Looking into the inbox and closing it are one step, so no message falls between them."""
        with self.lock:
            taken = self.inbox or []
            if self.inbox is not None:
                self.inbox = None if close_if_empty and not taken else []
            return taken

    def ask(self) -> Json:
        # The address leads to Towline's gateway, which puts the real key in place of this one.
        body = {"model": self.model, "messages": self.history, "tools": [{"type": "function", "function": BASH}]}
        headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"}
        url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
        with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as answer:
            reply: Json = json.load(answer)["choices"][0]["message"]
        return reply

    def run_tool(self, call: Json) -> Iterator[Json]:
        yield {"type": "assistant_tool_call", "id": call["id"], **call["function"]}
        command = ["sh", "-c", json.loads(call["function"]["arguments"])["command"]]
        ran = subprocess.run(command, check=False, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT)
        text = ran.stdout.decode(errors="replace")[-OUTPUT_CHARS_MAX:]
        self.remember({"role": "tool", "tool_call_id": call["id"], "content": f"{text}[exit code {ran.returncode}]"})
        content, facts = [{"type": "text", "text": text}], {"exitCode": ran.returncode}
        yield {"type": "tool_response", "id": call["id"], "content": content, "structuredContent": facts}

    def loop(self) -> Iterator[Json]:
        try:
            while True:
                reply = self.ask()
                self.remember(reply)
                if reply.get("content"):
                    yield {"type": "assistant_text_content", "text": reply["content"]}
                for call in reply.get("tool_calls") or []:
                    yield from self.run_tool(call)
                taken = self.take(close_if_empty=not reply.get("tool_calls"))
                for prompt, fate in taken:
                    self.remember({"role": "user", "content": prompt})  # first: the receipt says that it is kept
                    yield {"type": "user", "prompt": prompt}
                    fate.set_result("delivered")
                if not taken and not reply.get("tool_calls"):
                    return
        except (urllib.error.URLError, ValueError, KeyError) as error:
            while taken := self.take(close_if_empty=True):
                for _, fate in taken:
                    fate.set_result("missed")
            yield {"type": "notification", "is_fatal": True, "message": repr(error)}


class Handler(BaseHTTPRequestHandler):
    # With a chunked body, Towline can tell a loop that has ended from a program that has died.
    protocol_version = "HTTP/1.1"
    agent: Agent

    def answer(self, body: Json, status: int = 200) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def stream(self, chunks: Iterator[Json]) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in chunks:
            event = f"data: {json.dumps(chunk)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")

    def do_GET(self) -> None:
        self.answer(SCHEMA)

    def do_POST(self) -> None:
        body: Json = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/register":
            Handler.agent = Agent(body["agent"])
            self.answer({})
        elif self.path == "/enqueue":
            self.answer({"type": self.agent.enqueue(body["prompt"])})
        elif self.path == "/dequeue":
            withdrawn = self.agent.take()
            for _, fate in withdrawn:
                fate.set_result("dequeued")
            self.answer({"type": "dequeued" if withdrawn else "empty"})
        elif self.path != "/run":
            self.answer({"kind": "not-found", "error": f"there is no {self.path}"}, 404)
        elif self.agent.begin(body["prompt"]):
            self.stream(self.agent.loop())
        else:
            self.answer({"kind": "busy", "error": "a loop is running"}, 409)


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("PORT", "8080"))), Handler).serve_forever()
