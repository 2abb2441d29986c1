"""An agent program that sends what its prompt asks for: [chunk, how often], with "#" for a count and "*N" for N bytes."""

import json
import re
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        if self.path in ("/enqueue", "/dequeue"):
            time.sleep(600)
        prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"]))).get("prompt", "[0, 0]")
        chunk, times = json.loads(prompt.splitlines()[-1])
        text = re.sub(r"\*(\d+)", lambda size: "x" * int(size[1]), json.dumps(chunk))
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for count in range(times):
            event = f"data: {text.replace('#', str(count))}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")


ThreadingHTTPServer(("127.0.0.1", 8080), Handler).serve_forever()
