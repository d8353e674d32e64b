"""Drives the service's core, as `leader.py` does."""

from kvstore_server.meta import messages
from kvstore_server.meta.admin.stats import stats
from kvstore_server.meta.core import Core
from kvstore_server.meta.leader import TICK_S
from kvstore_server.meta.messages import Signal
from kvstore_server.meta.stats.collector import Collector
from tests.simulator.loop import Server

_STEPS_A_SLICE = 8


class Service(Server):
    def __init__(self, loop, config, epochs, maintenance_delay_s, observer, draining=()):
        """The delay stands for the requests that one turn of a busy event loop serves before maintenance."""
        super().__init__(loop)
        self.core, self.saved_epochs, self.saved_drains = Core(config, epochs, loop.now, draining), epochs, draining
        self.collector = Collector(self.core.ranking, loop.now)
        self.store = self.core._store  # Only the checks read it.
        self._maintenance_delay_s, self._observer = maintenance_delay_s, observer
        self._is_due = self.is_maintaining = False
        loop.spawn(self, self._tick())

    def serve(self, socket):
        self._handle(socket, messages.Opened(socket.other.host.version))
        try:
            while True:
                self._handle(socket, (yield from socket.receive()))
        except OSError:
            if not socket.is_closed:
                self._handle(socket, Signal.DISCONNECTED)

    def stats(self, since_s=None):
        (snapshot,) = self.core.handle(None, Signal.DESCRIBE, self.loop.now)
        return stats(self.collector, snapshot, since_s, self.loop.now)

    def _handle(self, peer, request):
        loop = self.loop
        outputs = list(self.core.handle(peer, request, loop.now))
        for output in outputs:
            match output:
                case messages.Send():
                    output.peer.send(output.reply)
                case messages.MaintenanceDue():
                    self._is_due = True
                case messages.Close():
                    output.peer.close()
                case messages.SaveEpochs(epochs):
                    self.saved_epochs = epochs
                    loop.call_at(loop.now + loop.delay_s(), self, self._handle, None, messages.EpochsSaved())
                case messages.SaveDrains(incarnations):
                    self.saved_drains = incarnations
                    loop.call_at(loop.now + loop.delay_s(), self, self._handle, None, messages.DrainsSaved())
                case _:
                    self.collector.record(output, loop.now)
        self._observer.after_step(request, outputs)
        if self._is_due and not self.is_maintaining:
            self.is_maintaining = True
            loop.spawn(self, self._maintain())

    def _maintain(self):
        while self._is_due:
            yield self.loop.sleep(self._maintenance_delay_s)
            for _ in range(_STEPS_A_SLICE):
                if self._is_due:
                    self._is_due = False
                    self._handle(None, Signal.MAINTAIN)
        self.is_maintaining = False

    def _tick(self):
        while True:
            self._handle(None, messages.Tick(self.loop.now))
            self.collector.tick(self.loop.now)
            yield self.loop.sleep(TICK_S)
