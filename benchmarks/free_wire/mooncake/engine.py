import socket
import threading


class TransferEngine:
    """A wire that takes no time. It moves nothing, which is right only for pages of zeros."""

    def __init__(self):
        self._server = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._answer, daemon=True).start()

    def initialize(self, *_):
        return 0

    register_memory = batch_transfer_sync_read = initialize

    def get_rpc_port(self):
        return self._server.getsockname()[1]

    def _answer(self):
        while True:
            self._server.accept()[0].close()
