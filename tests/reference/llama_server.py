"""llama.cpp's server on one GGUF file, reached through a socket beside that file."""

import contextlib
import http.client
import json
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any


class Server:
    def __init__(self, address: Path) -> None:
        self.address = address

    def ask(self, path: str, **body: object) -> Any:
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(str(self.address))
            connection.request("POST", path, json.dumps(body))
            response = connection.getresponse()
            text = response.read().decode()
        if response.status != 200:
            raise ConnectionError(f"{path}: {text}")
        return json.loads(text)

    def ids(self, text: str) -> list[int]:
        return self.ask("/tokenize", content=text, add_special=True)["tokens"]

    def chat_ids(self, messages: list[dict]) -> list[int]:
        return self.ids(self.ask("/apply-template", messages=messages)["prompt"])

    def answer(self, question: str) -> str:
        messages = [{"role": "user", "content": question}]
        reply = self.ask("/v1/chat/completions", messages=messages, temperature=0, max_tokens=64)
        return reply["choices"][0]["message"]["content"]

    def log_probabilities(self, ids: list[int], vocabulary: int) -> list[float]:
        """Of each token after `ids`. The grammar acts only later, and keeps the reply valid text."""
        reply = self.ask(
            "/completion", prompt=ids, n_predict=1, n_probs=vocabulary, grammar='root ::= "a"'
        )
        likeliest = reply["completion_probabilities"][0]["top_logprobs"]
        return [token["logprob"] for token in sorted(likeliest, key=lambda token: token["id"])]


@contextlib.contextmanager
def serving(model: Path) -> Iterator[Server]:
    server = Server(model.with_suffix(".sock"))
    log = model.with_suffix(".log")
    command = ["llama-server", "--model", str(model), "--host", str(server.address)]
    command += ["--offline", "--threads", "1", "--parallel", "1", "--no-warmup", "--fit", "off"]
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError):
                    server.ids("")
                    break
                time.sleep(0.1)
            else:
                raise RuntimeError(f"llama.cpp did not load {model}:\n{log.read_text()}")
            yield server
        finally:
            process.kill()
            server.address.unlink(missing_ok=True)
