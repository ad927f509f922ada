"""A small tabletd client on Apache Thrift's own library. Copy it, and add the calls you need."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from tabletd_thrift.admin import TabletAdmin
from tabletd_thrift.proxy import AccumuloProxy
from tabletd_thrift.proxy.ttypes import ColumnUpdate, ScanOptions, UnknownScanner
from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.protocol.TMultiplexedProtocol import TMultiplexedProtocol
from thrift.transport.TSocket import TSocket
from thrift.transport.TTransport import TFramedTransport

# Longer than the five minutes for which a call such as addSplits waits for a repair.
TIMEOUT_MS = 6 * 60 * 1000
PAGE_ENTRIES = 1000

Cell = tuple[bytes, bytes, bytes]
"""A row, a family and a qualifier."""


class Client:
    """Both services on one connection, for one thread. Their calls take `credential` first."""

    def __init__(self, transport: TFramedTransport, user: str, password: str) -> None:
        protocol = TCompactProtocol(transport)
        self.proxy = AccumuloProxy.Client(protocol)
        self.admin = TabletAdmin.Client(TMultiplexedProtocol(protocol, "TabletAdmin"))
        self.credential: bytes = self.proxy.login(user, {"password": password})

    def write(self, table: str, cells: Mapping[Cell, bytes]) -> None:
        """Returns once the server has acknowledged every cell."""
        rows: dict[bytes, list[ColumnUpdate]] = {}
        for (row, family, qualifier), value in cells.items():
            rows.setdefault(row, []).append(ColumnUpdate(colFamily=family, colQualifier=qualifier, value=value))
        self.proxy.updateAndFlush(self.credential, table, rows)

    def scan(self, table: str) -> Iterator[tuple[Cell, bytes]]:
        """Yields a table's cells in key order."""
        scanner = self.proxy.createScanner(self.credential, table, ScanOptions())
        try:
            more = True
            while more:
                page = self.proxy.nextK(scanner, PAGE_ENTRIES)
                more = page.more
                for entry in page.results:
                    yield (entry.key.row, entry.key.colFamily, entry.key.colQualifier), entry.value
        finally:
            # A scan that failed is closed already, and its own error is the one to raise.
            with suppress(UnknownScanner):
                self.proxy.closeScanner(scanner)


@contextmanager
def connect(address: str, user: str, password: str) -> Iterator[Client]:
    """Logs in to the server at host:port."""
    host, _, port = address.rpartition(":")
    socket = TSocket(host, int(port))
    socket.setTimeout(TIMEOUT_MS)
    transport = TFramedTransport(socket)
    transport.open()
    try:
        yield Client(transport, user, password)
    finally:
        transport.close()
