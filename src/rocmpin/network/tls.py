"""A TLS socket that fills the caller's buffer with what has arrived, where `ssl` gives one record at a time."""

from __future__ import annotations

import ssl

_RECORD = 16 * 1024


class BatchingSocket(ssl.SSLSocket):
    """On a fast link, taking each record through httpx on its own costs more than decrypting it does."""

    _deferred: OSError | None = None

    def recv(self, buflen: int = 1024, flags: int = 0) -> bytes:
        """Like any socket's, it waits only for the first bytes, and returns at most `buflen`."""
        if self._deferred:
            raise self._deferred
        first = super().recv(buflen, flags)
        if len(first) < _RECORD:  # a short record is as a rule the last that was sent
            return first
        return b"".join([first, *self._records_at_hand(room=buflen - len(first))])

    def _records_at_hand(self, room: int) -> list[bytes]:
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
            self._deferred = error  # what came before it may be all that was wanted
        finally:
            self.settimeout(timeout)
        return records
