"""A billing service behind Inquest: it bills each order once, however often it is delivered."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CURRENCIES = {name.strip() for name in os.environ.get("CURRENCIES", "EUR,USD").split(",")}
MAX_CENTS = 2**53 - 1  # the largest integer that every JSON reader keeps exact


class RejectionError(Exception):
    """An order that no retry can help. Inquest dead-letters it and groups its case by `code`."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Ledger:
    """Stands in for a database, where the key and the charge would share one transaction."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._keys: set[str] = set()
        self._orders = self._total_cents = 0

    def bill_once(self, key: str | None, body: bytes) -> None:
        with self._lock:
            if key in self._keys:
                return
            self._total_cents += amount_due(body)
            self._orders += 1
            if key:
                self._keys.add(key)

    def totals(self) -> dict[str, int]:
        with self._lock:
            return {"orders": self._orders, "total_cents": self._total_cents}


def amount_due(body: bytes) -> int:
    try:
        order = json.loads(body)
    except (ValueError, RecursionError):
        order = None
    match order:
        case {"order_id": str(), "currency": str(currency), "total_cents": cents} if is_whole(cents):
            if currency not in CURRENCIES:
                raise RejectionError(422, "UNKNOWN_CURRENCY", f"cannot bill in {currency}")
            return int(cents)
    raise RejectionError(400, "MALFORMED_ORDER", "expected JSON with order_id, currency and a whole total_cents")


def is_whole(number: object) -> bool:
    if isinstance(number, bool) or not isinstance(number, int | float):
        return False
    return abs(number) <= MAX_CENTS and number % 1 == 0


ledger = Ledger()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # keeps connections open
    disable_nagle_algorithm = True  # or an answer with a body waits 40 ms

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/orders":
            return self.answer(404)
        if self.headers.get("Inquest-Value-Null") == "true":
            return self.answer(204)  # a deletion: nothing to bill
        try:
            ledger.bill_once(self.headers.get("Idempotency-Key"), body)
        except RejectionError as rejection:
            return self.answer(rejection.status, {"code": rejection.code, "message": str(rejection)})
        return self.answer(204)

    def do_GET(self) -> None:
        match self.path:
            case "/health":
                self.answer(200)
            case "/billed":
                self.answer(200, ledger.totals())
            case _:
                self.answer(404)

    def answer(self, status: int, content: object = None) -> None:
        body = json.dumps(content).encode() if content else b""
        self.send_response_only(status)
        if body:
            self.send_header("Content-Type", "application/json")
        if status != 204:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    request_queue_size = 1024  # Inquest opens its connections all at once


if __name__ == "__main__":
    host = os.environ.get("HOST", "127.0.0.1")
    with Server((host, int(os.environ.get("PORT", "8080"))), Handler) as server:
        print(f"listening on {host}:{server.server_port}", flush=True)
        server.serve_forever()
