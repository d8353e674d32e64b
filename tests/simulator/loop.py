"""The virtual clock, its tasks, and connections that delay and break. A task is a generator that yields Waits."""

import heapq
import math
from collections import deque
from itertools import count
from typing import NamedTuple

from tests.simulator.links import Links


class Host:
    """A process. While it is frozen nothing of it runs, and once it is dead nothing ever does."""

    frozen_until = 0.0
    is_dead = False
    boot_id = ""


class Condition(dict):
    """The tasks that wait for it."""

    def notify_all(self):
        for wake in list(self):
            wake()

    def notify(self):
        if self:
            next(iter(self))()


class Wait(NamedTuple):
    until: float
    condition: Condition | None = None


class Loop:
    def __init__(self, random, delay_s):
        self.now, self.random, self._delay_s = 0.0, random, delay_s
        self._due, self._serials = [], count()
        self.links = Links(self)

    def delay_s(self):
        """That of one message. A few take many times the usual."""
        return self._delay_s * min(self.random.lognormvariate(0, 0.7), 10)

    def sleep(self, seconds):
        return Wait(self.now + seconds)

    def call_at(self, time, host, function, *arguments):
        heapq.heappush(self._due, (max(time, self.now), next(self._serials), host, function, arguments))

    def spawn(self, host, task):
        self.call_at(self.now, host, self._step, host, task)

    def gather(self, host, tasks):
        """Runs the tasks side by side, and returns their results."""
        if len(tasks) == 1:
            return [(yield from tasks[0])]
        results, finished = {}, Condition()

        def run(number, task):
            results[number] = yield from task
            finished.notify_all()

        for number, task in enumerate(tasks):
            self.spawn(host, run(number, task))
        while len(results) < len(tasks):
            yield Wait(math.inf, finished)
        return [results[number] for number in range(len(tasks))]

    def run(self, task):
        """Runs everything until this task ends."""
        ended = []

        def main():
            ended.append((yield from task))

        self.spawn(Host(), main())
        while not ended:
            self.now, _, host, function, arguments = heapq.heappop(self._due)
            if host.frozen_until > self.now:
                self.call_at(host.frozen_until, host, function, *arguments)
            elif not host.is_dead:
                function(*arguments)
        return ended[0]

    def _step(self, host, task):
        if (wait := next(task, None)) is None:
            return
        until, condition = wait
        if condition is None:
            self.call_at(until, host, self._step, host, task)
            return

        def wake():
            if condition.pop(wake, False):
                self.call_at(self.now, host, self._step, host, task)

        condition[wake] = True
        if until < math.inf:
            self.call_at(until, host, wake)


class Socket:
    """One end of a connection. Messages arrive in order, and None after the last."""

    def __init__(self, loop, host):
        self.host, self.other = host, None
        self.is_closed = self.is_hung_up = False
        self._loop, self._inbox, self._readable, self._last_arrival = loop, deque(), Condition(), 0.0

    @classmethod
    def pair(cls, loop, one_host, other_host):
        one, other = cls(loop, one_host), cls(loop, other_host)
        one.other, other.other = other, one
        return one, other

    def send(self, message):
        if not self.is_closed:
            leaves_at = max(self._loop.now, self._loop.links.passes_at(self.host, self.other.host, message))
            self._last_arrival = max(self._last_arrival, leaves_at + self._loop.delay_s())
            self._loop.call_at(self._last_arrival, self.other.host, self.other.arrive, message)

    def arrive(self, message):
        if message is None:
            self.is_hung_up = True
        elif not self.is_hung_up:
            self._inbox.append(message)
        self._readable.notify_all()

    def receive(self, deadline=math.inf):
        while not self._inbox or self.is_closed:
            if self.is_hung_up or self.is_closed:
                raise ConnectionResetError("the connection has ended")
            if self._loop.now >= deadline:
                raise TimeoutError
            yield Wait(deadline, self._readable)
        return self._inbox.popleft()

    def close(self):
        self.send(None)
        self.is_closed = True
        self._readable.notify_all()

    def break_now(self):
        """What is on its way is lost."""
        self.arrive(None), self.other.arrive(None)


class Server(Host):
    """A host that takes connections. `serve` is the task for each."""

    def __init__(self, loop):
        self.loop, self.sockets = loop, {}

    def connect(self, host, deadline=math.inf):
        """A task for the caller's host. It returns the caller's end."""
        if self.is_dead:
            yield self.loop.sleep(self.loop.delay_s())
            raise ConnectionRefusedError("nothing listens there")
        theirs, ours = Socket.pair(self.loop, host, self)
        self.sockets[ours] = None
        self.loop.call_at(self.loop.links.passes_at(host, self, None), self, self.loop.spawn, self, self._accept(ours))
        try:
            yield from theirs.receive(deadline)
        except OSError:
            theirs.close()
            raise
        return theirs

    def kill(self):
        self.is_dead = True
        for socket in self.sockets:
            socket.close()

    def _accept(self, socket):
        socket.send("welcome")
        try:
            yield from self.serve(socket)
        except OSError:
            socket.close()
        del self.sockets[socket]
