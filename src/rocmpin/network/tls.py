"""A TLS socket that fills the caller's buffer with what has arrived, where `ssl` gives one record at a time."""

from __future__ import annotations

import ssl

_RECORD_SIZE = 16 * 1024


class BatchingSocket(ssl.SSLSocket):
    """A TLS socket whose `recv` joins the records that have arrived.

    On a fast link, taking each record through httpx on its own costs more than decrypting it does.
    """

    _deferred_error: OSError | None = None

    def recv(self, buflen: int = 1024, flags: int = 0) -> bytes:
        """Return at most `buflen` bytes. Like any socket, it waits only for the first of them."""
        if self._deferred_error:
            raise self._deferred_error
        first = super().recv(buflen, flags)
        if len(first) < _RECORD_SIZE:  # a short record is as a rule the last that was sent
            return first
        return b"".join([first, *self._read_pending_records(room=buflen - len(first))])

    def _read_pending_records(self, room: int) -> list[bytes]:
        """Read the records that have already arrived, without blocking, up to `room` bytes."""
        records: list[bytes] = []
        timeout = self.gettimeout()
        self.setblocking(False)
        try:
            while room and (record := super().recv(room)):
                records.append(record)
                room -= len(record)
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            pass
        except OSError as error:
            self._deferred_error = error  # what came before it may be all that was wanted
        finally:
            self.settimeout(timeout)
        return records
