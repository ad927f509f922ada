import java.util.*;
import org.apache.accumulo.proxy.thrift.*;
import org.apache.thrift.TException;

/** Ranges, columns, paging and labels. */
class Scans extends Calls {
  static final String NO_SUCH_ID = "00000000-0000-4000-8000-000000000000";

  static void play() throws TException {
    create("scans", false);
    write("scans", "a", put("f", "q", 1, "a"));
    write("scans", "b", put("", "", 1, "b0"), put("f", "", 1, "b1"), put("f", "q", 3, "b2"), put("f", "q", 2, "b3"), put("g", "q", 1, "b4"));
    flush("scans");
    write("scans", "b\0", put("f", "q", 1, "b+"));
    write("scans", "c", put("f", "q", -1, "c"));
    write("scans", "\u00ff", put("f", "q", 1, "ff"));
    proxy.addSplits(root, "scans", byteSet("b"));
    keys();
    ranges();
    columns();
    paging();
    maxRow();
    labels();
  }

  static void keys() {
    section("keys");
    ask("row range", () -> proxy.getRowRange(bytes("r")));
    ask("range of the empty row", () -> proxy.getRowRange(bytes("")));
    for (PartialKey part : PartialKey.values()) {
      ask("following " + part, () -> proxy.getFollowing(key("r", "f", "q").setColVisibility(bytes("A")).setTimestamp(5), part));
    }
    ask("following the least time", () -> proxy.getFollowing(key("r").setTimestamp(Long.MIN_VALUE), PartialKey.ROW_COLFAM_COLQUAL_COLVIS_TIME));
  }

  static List<String> batch(Range... ranges) throws TException {
    var options = new BatchScanOptions().setRanges(List.of(ranges));
    return values(drain(proxy.createBatchScanner(root, "scans", options))).stream().sorted().toList();
  }

  static void ranges() {
    section("ranges");
    ask("no options", () -> scan("scans", (ScanOptions) null));
    Key newer = key("b", "f", "q").setTimestamp(3), older = key("b", "f", "q").setTimestamp(2);
    Key[][] ends = {
      {null, null}, {key("b"), null}, {null, key("b")}, {key("b"), key("b\0")}, {key("b"), key("b")},
      {key("c"), key("a")}, {newer, older}, {older, older}, {older, newer}, {key("b", "f", "q"), key("b", "g", "q")},
    };
    for (Key[] pair : ends) {
      for (int flags = 0; flags < 4; flags++) {
        Range r = range(pair[0], flags / 2 == 0, pair[1], flags % 2 == 0);
        ask("scan " + show(r), () -> values(scan("scans", new ScanOptions().setRange(r))));
      }
      for (boolean inclusive : new boolean[] {true, false}) {
        Range r = range(pair[0], inclusive, pair[1], inclusive);
        ask("batch " + show(r), () -> batch(r));
      }
    }
    ask("overlapping", () -> batch(range(key("b"), true, key("d"), false), range(key("a"), true, key("c"), false)));
    ask("repeated", () -> batch(proxy.getRowRange(bytes("a")), proxy.getRowRange(bytes("c")), proxy.getRowRange(bytes("a"))));
    ask("empty list", () -> batch());
    ask("no list", () -> drain(proxy.createBatchScanner(root, "scans", new BatchScanOptions())).size());
    ask("batch without options", () -> drain(proxy.createBatchScanner(root, "scans", null)).size());
  }

  static void columns() {
    section("columns");
    Map<String, List<ScanColumn>> cases = new TreeMap<>();
    cases.put("none", List.of());
    cases.put("family", List.of(column("f", null)));
    cases.put("empty family", List.of(column("", null)));
    cases.put("empty qualifier", List.of(column("f", "")));
    cases.put("family and pair", List.of(column("g", null), column("f", "")));
    cases.put("family and its own pair", List.of(column("f", null), column("f", "")));
    cases.put("unknown family", List.of(column("x", null)));
    cases.put("absent family", List.of(column(null, "q")));
    cases.forEach((name, columns) -> ask(name, () -> values(scan("scans", new ScanOptions().setColumns(columns)))));
  }

  static void paging() throws TException {
    section("paging");
    var two = new ScanOptions().setRange(range(key("c"), true, null, true));
    String byK = proxy.createScanner(root, "scans", two);
    ask("id is a UUID", () -> UUID.fromString(byK).toString().equals(byK));
    ask("k of 0", () -> proxy.nextK(byK, 0));
    ask("k below 0", () -> proxy.nextK(byK, -1));
    ask("hasNext", () -> proxy.hasNext(byK));
    reconnect();
    ask("exactly the rest, on a new connection", () -> proxy.nextK(byK, 2));
    ask("at the end", () -> proxy.nextK(byK, 2));
    ask("past the end", () -> proxy.nextK(byK, 2));
    ask("hasNext at the end", () -> proxy.hasNext(byK));
    run("close", () -> proxy.closeScanner(byK));
    run("close again", () -> proxy.closeScanner(byK));
    String byEntry = proxy.createScanner(root, "scans", two);
    ask("first entry", () -> proxy.nextEntry(byEntry));
    ask("last entry", () -> proxy.nextEntry(byEntry));
    ask("no entry", () -> proxy.nextEntry(byEntry));
    run("close after the last", () -> proxy.closeScanner(byEntry));
    for (String id : List.of(NO_SUCH_ID, "junk")) {
      ask("nextK of " + id, () -> proxy.nextK(id, 1));
      ask("nextEntry of " + id, () -> proxy.nextEntry(id));
      ask("hasNext of " + id, () -> proxy.hasNext(id));
    }
  }

  static void maxRow() {
    section("getMaxRow");
    String[][] bounds = {{null, null}, {null, "c"}, {"c", "d"}, {"a", "b"}, {"b", "b"}, {"x", "y"}, {"c", "a"}};
    for (String[] b : bounds) {
      for (boolean inclusive : new boolean[] {true, false}) {
        ask(b[0] + " to " + b[1] + (inclusive ? " inclusive" : " exclusive"),
            () -> proxy.getMaxRow(root, "scans", null, bytes(b[0]), inclusive, bytes(b[1]), inclusive));
      }
    }
  }

  static void labels() throws TException {
    section("labels");
    create("labels", true);
    change("give authorizations", () -> proxy.changeUserAuthorizations(root, "root", byteSet("A", "B", " C ", "x y", "a\"b")));
    ask("authorizations", () -> new HashSet<>(proxy.getUserAuthorizations(root, "root")));
    run("give an empty one", () -> proxy.changeUserAuthorizations(root, "root", byteSet("A", "")));
    for (String label : List.of("", "A", "A&B", "B&A", "A|D", "(A|D)&C", "((B))", "D", "\"A\"", "\"x y\"", "\"a\\\"b\"", "a-b_c.d:e/f",
        "A&B|C", "A&", "|A", "()", "(A", "A)", "A B", "!A", "\"\"", "\"A", "\"\\A\"", "A\"B\"", "(A)(B)", "\u00e9")) {
      run("write <" + show(label) + ">", () -> write("labels", "r", labelled("q", label)));
    }
    for (var auths : List.of(byteSet(), byteSet("A"), byteSet(" B"), byteSet("A", "C"), byteSet("x y", "a\"b"), byteSet("D"))) {
      ask("scan with " + show(auths), () -> visibleLabels(new ScanOptions().setAuthorizations(auths)));
    }
    ask("scan with an empty one", () -> visibleLabels(new ScanOptions().setAuthorizations(byteSet(""))));
    ask("scan with none given", () -> visibleLabels(new ScanOptions()));
    ask("batch scan with too many", () -> drain(proxy.createBatchScanner(root, "labels", new BatchScanOptions().setAuthorizations(byteSet("D")))));
    write("labels", "s", labelled("q", "A"));
    ask("max row with none given", () -> proxy.getMaxRow(root, "labels", null, null, true, null, true));
    ask("max row with none", () -> proxy.getMaxRow(root, "labels", byteSet(), null, true, null, true));
    ask("max row with too many", () -> proxy.getMaxRow(root, "labels", byteSet("D"), null, true, null, true));
    write("labels", "r", delete("f", "q").setColVisibility(bytes("A&B")));
    ask("a delete takes one label", () -> visibleLabels(new ScanOptions().setAuthorizations(byteSet("A", "B"))));
    change("set a default", () -> proxy.setTableProperty(root, "labels", "table.security.scan.visibility.default", "C"));
    ask("default not satisfied", () -> visibleLabels(new ScanOptions().setAuthorizations(byteSet())));
    ask("default satisfied", () -> visibleLabels(new ScanOptions().setAuthorizations(byteSet("C"))));
  }

  static List<String> visibleLabels(ScanOptions options) throws TException {
    return scan("labels", options).stream().map(e -> "<" + show(e.key.colVisibility) + ">").toList();
  }
}
