"""An agent program whose every prompt ends with the name of a way to behave."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

enqueued, arrived, dequeued = [], threading.Semaphore(0), threading.Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, body, status=200):
        self.send_response(status)
        self.send_header("Content-Length", len(json.dumps(body)))
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def event(self, data):
        event = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))

    def do_GET(self):
        self.answer({"title": "faulty"})

    def do_POST(self):
        prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"]))).get("prompt", "")
        if self.path == "/register":
            return self.answer({})
        if self.path == "/dequeue":
            return self.answer({"type": "empty"})
        if self.path == "/enqueue":
            enqueued.append(prompt)
            self.answer({"type": "missed" if prompt == "late" else "delivered"})
            return arrived.release()
        way = prompt.split()[-1]
        if way == "refuse" and not os.path.exists("/tmp/refused"):
            os.mkdir("/tmp/refused")
            return self.answer({"error": "not now"}, 500)
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.event({"type": "assistant_text_content", "text": f"got {way}"})
        if way == "exit":
            os._exit(1)
        if way == "hang-up":
            self.close_connection = True
            return
        if way == "rubbish":
            self.event("<html>")
        if way == "misshapen":
            self.event({"type": "assistant_text_content", "text": 5})
        if way == "miss":
            arrived.acquire()
        if way == "receipts":
            self.event({"type": "assistant_tool_call", "id": "c", "name": "wait", "arguments": '{"for":'})
            self.event({"type": "assistant_tool_call", "id": "c", "name": "wait", "arguments": "3}"})
            for _ in range(3):
                arrived.acquire()
            for words in ["other", "same", "its own", "same"]:
                self.event({"type": "user", "prompt": words})
            self.event({"type": "assistant_image_content", "data": "", "mimeType": "image/png"})
            self.event({"type": "tool_response", "id": "c", "content": [{"type": "text", "text": "waited"}]})
        self.wfile.write(b"0\r\n\r\n")


ThreadingHTTPServer(("127.0.0.1", 8080), Handler).serve_forever()
