import java.util.*;
import org.apache.accumulo.proxy.thrift.*;
import org.apache.thrift.TException;

/** Splits, merges, deleteRows and clones. */
class Tablets extends Calls {
  private static int made;

  static void play() throws TException {
    splitting();
    reshaping();
    cloning();
  }

  static void splitting() throws TException {
    section("splits");
    String t = "split";
    create(t, true);
    ask("none", () -> splits(t));
    run("add none", () -> proxy.addSplits(root, t, byteSet()));
    run("add", () -> proxy.addSplits(root, t, byteSet("b", "d", "f", "h", "j", "\u00ff")));
    run("add an existing one", () -> proxy.addSplits(root, t, byteSet("b", "c")));
    for (int max = -1; max <= 7; max++) {
      int n = max;
      ask("list " + n, () -> proxy.listSplits(root, t, n));
    }
    for (int max : new int[] {0, 1, 2, 3, 5, 99}) {
      ask("cut all into " + max, () -> proxy.splitRangeByTablets(root, t, range(null, true, null, true), max));
      ask("cut a part into " + max, () -> proxy.splitRangeByTablets(root, t, range(key("b", "f", "q"), false, key("g"), false), max));
    }
    ask("cut up to a tablet's start", () -> proxy.splitRangeByTablets(root, t, proxy.getRowRange(bytes("b")), 9));
    ask("cut a reversed range", () -> proxy.splitRangeByTablets(root, t, range(key("g"), true, key("b"), true), 9));
    String id = proxy.tableIdMap(root).get(t);
    var ofTable = new ScanOptions().setRange(range(key(id + ";"), true, key(id + "<\0"), false)).setColumns(List.of(column("~tab", "~pr")));
    ask("in the metadata table", () -> scan("accumulo.metadata", ofTable).stream().map(e -> show(e.key.row).substring(id.length()) + " " + show(e.value)).toList());
  }

  /** Returns a new table of the rows a to i, split at c, e and g. */
  static String fresh() throws TException {
    String t = "shape" + ++made;
    create(t, true);
    proxy.addSplits(root, t, byteSet("c", "e", "g"));
    writeRows(t, "abcdefghi");
    return t;
  }

  static void reshaping() throws TException {
    String[][] bounds = {
      {null, null}, {"", ""}, {null, "e"}, {null, "d"}, {"e", null}, {"d", null}, {"c", "g"}, {"c", "e"},
      {"b", "f"}, {"c", "f"}, {"d", "g"}, {"a", "b"}, {"c", "d"}, {"d", "e"}, {"x", "y"}, {"e", "e"}, {"g", "c"},
    };
    for (boolean merge : new boolean[] {true, false}) {
      section(merge ? "merge" : "deleteRows");
      for (String[] b : bounds) {
        String t = fresh();
        Action reshape = merge
            ? () -> proxy.mergeTablets(root, t, bytes(b[0]), bytes(b[1]))
            : () -> proxy.deleteRows(root, t, bytes(b[0]), bytes(b[1]));
        ask("(" + b[0] + ", " + b[1] + "]", () -> attempt(reshape) + " splits " + show(splits(t)) + " rows " + String.join("", rows(scan(t))));
      }
    }
  }

  static List<String> usage(String... tables) throws TException {
    return proxy.getDiskUsage(root, Set.of(tables)).stream().map(u -> u.tables + (u.usage > 0 ? " some" : " none")).toList();
  }

  static void cloning() throws TException {
    section("clone");
    create("source", true);
    create("bare", true);
    proxy.addSplits(root, "source", byteSet("b"));
    proxy.setTableProperty(root, "source", "table.custom.kept", "1");
    proxy.setTableProperty(root, "source", "table.custom.dropped", "2");
    writeRows("source", "abc");
    ask("usage of memory", () -> usage("source", "bare"));
    flush("source");
    writeRows("source", "d");
    change("without a flush", () -> proxy.cloneTable(root, "source", "copy1", false, null, null));
    ask("rows without a flush", () -> rows(scan("copy1")));
    change("with a flush", () -> proxy.cloneTable(root, "source", "copy2", true, map("table.custom.added", "3"), Set.of("table.custom.dropped")));
    ask("rows with a flush", () -> rows(scan("copy2")));
    ask("splits", () -> splits("copy2"));
    ask("properties", () -> withPrefix(proxy.getTableProperties(root, "copy2"), "table.custom."));
    ask("usage", () -> usage("source", "copy1", "copy2", "bare"));
    ask("usage of no tables", () -> usage());
    writeRows("copy2", "z");
    proxy.deleteRows(root, "copy2", null, bytes("a"));
    ask("the source is apart", () -> List.of(rows(scan("source")), rows(scan("copy2"))));
    run("to a taken name", () -> proxy.cloneTable(root, "source", "bare", false, null, null));
    run("to a bad name", () -> proxy.cloneTable(root, "source", "a-b", false, null, null));
    run("to a missing namespace", () -> proxy.cloneTable(root, "source", "nowhere.t", false, null, null));
    run("with a bad property", () -> proxy.cloneTable(root, "source", "copy3", false, map("bogus", "1"), null));
    change("set and exclude one key", () -> proxy.cloneTable(root, "source", "copy4", false, map("table.custom.kept", "9"), Set.of("table.custom.kept")));
    ask("which of them wins", () -> proxy.getTableProperties(root, "copy4").get("table.custom.kept"));
    proxy.deleteTable(root, "source");
    ask("outlives the source", () -> rows(scan("copy1")));
  }
}
