"""A kombu transport on one SQLite file, for a server and a worker on the same machine.

kombu's SQLAlchemy transport polls. Here a consumer blocks until a sender wakes it with an empty
datagram on the loopback interface, so delivery is immediate and an idle consumer uses no CPU.
"""

import socket
import sqlite3
from contextlib import closing, suppress
from queue import Empty
from typing import Any

from kombu.transport import virtual
from kombu.utils.json import dumps, loads

_LOOPBACK = "127.0.0.1"
_POLL_INTERVAL_S = 0.5  # in case a datagram is lost


class Channel(virtual.Channel):
    def __init__(self, connection: Any, **options: Any) -> None:
        super().__init__(connection, **options)
        file = connection.client.transport_options["file"]
        self._db = sqlite3.connect(file, timeout=10, isolation_level=None, check_same_thread=False)
        # The file is deleted at each start, so it need not survive a crash.
        self._db.executescript(
            "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY;"
            "CREATE TABLE IF NOT EXISTS messages "
            "(id INTEGER PRIMARY KEY AUTOINCREMENT, queue, body);"
            "CREATE TABLE IF NOT EXISTS wakeup_ports (queue PRIMARY KEY, port)"
        )
        self._wakeup_socket = socket.socket(type=socket.SOCK_DGRAM)
        self._wakeup_socket.settimeout(_POLL_INTERVAL_S)

    def basic_consume(self, queue: str, *args: Any, **kwargs: Any) -> None:
        if not self._wakeup_socket.getsockname()[1]:
            self._wakeup_socket.bind((_LOOPBACK, 0))
        port = self._wakeup_socket.getsockname()[1]
        self._db.execute("INSERT OR REPLACE INTO wakeup_ports VALUES (?, ?)", (queue, port))
        super().basic_consume(queue, *args, **kwargs)

    def drain_events(self, timeout: float | None = None, callback: Any = None) -> Any:
        try:
            return super().drain_events(timeout, callback)
        except Empty:
            with suppress(TimeoutError):
                self._wakeup_socket.recv(1)
            raise

    def _put(self, queue: str, message: dict[str, Any], **_: Any) -> None:
        self._db.execute("INSERT INTO messages VALUES (NULL, ?, ?)", (queue, dumps(message)))
        ports = self._db.execute(
            "SELECT port FROM wakeup_ports WHERE queue = ?", (queue,)
        ).fetchall()
        for (port,) in ports:
            with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as sender:
                sender.sendto(b"", (_LOOPBACK, port))

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        oldest_query = "SELECT id, body FROM messages WHERE queue = ? ORDER BY id LIMIT 1"
        for message_id, body in self._db.execute(oldest_query, (queue,)).fetchall():
            if self._db.execute("DELETE FROM messages WHERE id = ?", (message_id,)).rowcount:
                return loads(body)
        raise Empty

    def _size(self, queue: str) -> int:
        count_query = "SELECT count(*) FROM messages WHERE queue = ?"
        return int(self._db.execute(count_query, (queue,)).fetchall()[0][0])

    def _purge(self, queue: str) -> int:
        return self._db.execute("DELETE FROM messages WHERE queue = ?", (queue,)).rowcount

    def close(self) -> None:
        with closing(self._db), self._wakeup_socket:
            super().close()


class Transport(virtual.Transport):
    Channel = Channel
    polling_interval = None  # the channel blocks in drain_events
    driver_type = driver_name = "sqlite"
    connection_errors = (*virtual.Transport.connection_errors, sqlite3.Error)
