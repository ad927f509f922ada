from urllib.request import urlopen

import pytest
from tabletd_client import connect
from tabletd_thrift.admin.ttypes import ConfigChange, ConfigScope, Refused
from tabletd_thrift.proxy.ttypes import TimeType

CONTEXT = "table.class.loader.context"


def failed_mincs(server, table, reason):
    series = f'tabletd_minc_failed_total{{reason="{reason}",table="{table}"}} '
    with urlopen(f"http://{server.http}/metrics", timeout=60) as response:
        [line] = [line for line in response.read().decode().splitlines() if line.startswith(series)]
    return float(line.removeprefix(series))


def test_a_broken_table_splits_once_it_is_repaired(server):
    with connect(server.thrift, "root", server.password) as client:
        proxy, admin, credential = client.proxy, client.admin, client.credential
        cells = {(b"apple", b"info", b"color"): b"red", (b"plum", b"info", b"color"): b"blue"}
        proxy.createTable(credential, "fruit", versioningIter=True, type=TimeType.MILLIS)
        client.write("fruit", cells)
        assert failed_mincs(server, "fruit", "context") == 0

        # Break it. Without force, the server would refuse a context that does not exist.
        admin.updateConfig(credential, ConfigScope(table="fruit"), ConfigChange(toSet={CONTEXT: "missing"}, force=True))
        with pytest.raises(Refused) as refusal:
            admin.split(credential, "fruit", [b"m"], waitMs=0)
        assert (refusal.value.failure.reason, refusal.value.failure.property) == ("context", CONTEXT)
        assert failed_mincs(server, "fruit", "context") >= 1
        assert dict(client.scan("fruit")) == cells

        # Repair it.
        proxy.removeTableProperty(credential, "fruit", CONTEXT)
        proxy.addSplits(credential, "fruit", {b"m"})
        assert proxy.listSplits(credential, "fruit", maxSplits=10) == [b"m"]
        assert dict(client.scan("fruit")) == cells
