import java.util.*;
import org.apache.accumulo.proxy.thrift.*;
import org.apache.thrift.TException;

/** The built-in iterators, in scans and in compactions. */
class Iterators extends Calls {
  static void play() throws TException {
    filters();
    rowIterators();
    indexes();
    combiners();
    compactions();
  }

  static void through(String table, boolean keys, String className, String... options) {
    ask(className + " " + show(map(options)), () -> {
      var entries = scan(table, iterator(30, "it", className, options));
      return keys ? entries : values(entries);
    });
  }

  static void filter(String className, String... options) {
    through("filters", false, "user." + className, options);
  }

  static void filters() throws TException {
    section("filters");
    create("filters", false);
    write("filters", "r1", put("f", "a", 10, "apple"), put("f", "a", 5, "apricot"), put("f", "b", 20, "banana"), put("g", "c", 30, "cherry"));
    write("filters", "r2", put("f", "b", 40, "date"), put("h", "d", 50, "line\nbreak"), put("h", "e", 60, "caf\u00c3\u00a9").setColVisibility(bytes("A")));
    filter("VersioningIterator");
    filter("VersioningIterator", "maxVersions", "2");
    filter("VersioningIterator", "maxVersions", "0");
    filter("AgeOffFilter", "ttl", "20", "currentTime", "50");
    filter("AgeOffFilter", "ttl", "20", "currentTime", "50", "negate", "TRUE");
    filter("AgeOffFilter");
    filter("ColumnAgeOffFilter", "f", "1", "f:b", "9000000000000");
    filter("TimestampFilter", "start", "LONG10", "end", "LONG30");
    filter("TimestampFilter", "start", "LONG10", "end", "LONG30", "startInclusive", "false", "endInclusive", "false");
    filter("TimestampFilter", "end", "19700101000000GMT");
    filter("TimestampFilter", "start", "19700101000000GMT");
    filter("TimestampFilter");
    for (String regex : List.of("a", "a.*", "(?i)APPLE", ".*(an)\\1.*", "(?!ap).*", "line.break", "(?s)line.break", "caf.", "\\w+", "\\p{Lower}{4}", "[a-z&&[^p]]+", "\\Qdate\\E", "a*+pple", "(")) {
      filter("RegExFilter", "valueRegex", regex);
    }
    filter("RegExFilter", "valueRegex", "an", "matchSubstring", "true");
    filter("RegExFilter", "rowRegex", "r2", "colfRegex", "f");
    filter("RegExFilter", "rowRegex", "r2", "colqRegex", "c", "orFields", "true");
    filter("RegExFilter", "valueRegex", "caf..", "encoding", "ISO-8859-1");
    filter("RegExFilter");
    filter("RegExFilter", "orFields", "true");
    filter("GrepIterator", "term", "ap");
    filter("GrepIterator", "term", "r2");
    filter("GrepIterator", "term", "A");
    filter("GrepIterator", "term", "ap", "negate", "true");
    filter("ColumnSliceFilter", "startBound", "b", "endBound", "d");
    filter("ColumnSliceFilter", "startBound", "b", "endBound", "d", "startInclusive", "false", "endInclusive", "true");
    for (String slice : List.of("CfCqSliceFilter", "CfCqSliceSeekingFilter")) {
      filter(slice, "minCf", "f", "maxCf", "g", "minCq", "b", "maxCq", "c");
      filter(slice, "minCf", "f", "maxCq", "e", "minInclusive", "false", "maxInclusive", "false");
    }
    filter("ReqVisFilter");
    filter("VisibilityFilter", "auths", "B");
    filter("VisibilityFilter", "auths", "A,B");
    filter("VisibilityFilter", "filterInvalid", "true");
    filter("NoSuchFilter");

    section("scan iterators");
    var one = iterator(1, "a", "SortedKeyIterator");
    run("same name", () -> scan("filters", one, iterator(2, "a", "DevNull")));
    run("same priority", () -> scan("filters", one, iterator(1, "b", "DevNull")));
    run("priority 0", () -> scan("filters", iterator(0, "a", "DevNull")));
    run("dot in the name", () -> scan("filters", iterator(1, "a.b", "DevNull")));
    run("absent options", () -> scan("filters", iterator(1, "a", "DevNull").setProperties(null)));
    ask("by priority", () -> values(scan("filters", iterator(2, "v", "user.VersioningIterator"), iterator(1, "g", "user.GrepIterator", "term", "apr"))));
    String broken = proxy.createScanner(root, "filters", new ScanOptions().setIterators(List.of(iterator(1, "a", "NoSuch"))));
    ask("broken, hasNext", () -> proxy.hasNext(broken));
    ask("broken, nextEntry", () -> proxy.nextEntry(broken));
    ask("broken, afterwards", () -> proxy.nextEntry(broken));
  }

  static void rowIterators() throws TException {
    section("rows");
    for (String name : List.of("user.WholeRowIterator", "WholeRowIterator", "user.WholeColumnFamilyIterator", "FirstEntryInRowIterator", "SortedKeyIterator", "DevNull", "DebugIterator")) {
      through("filters", true, name);
    }
    through("filters", true, "user.WholeRowIterator", "maxBufferSize", "200");
    through("filters", true, "user.LargeRowFilter", "max_columns", "3");
    for (String name : List.of("user.WholeRowIterator", "FirstEntryInRowIterator", "user.VersioningIterator")) {
      var options = new ScanOptions().setIterators(List.of(iterator(30, "it", name)));
      ask(name + " from within a cell", () -> scan("filters", options.deepCopy().setRange(range(key("r1", "f", "a").setTimestamp(7), true, key("r2"), false))));
      ask(name + " after a row's key", () -> rows(scan("filters", options.deepCopy().setRange(range(key("r1"), false, null, true)))));
      ask(name + " of one family", () -> scan("filters", options.deepCopy().setColumns(List.of(column("g", null)))));
    }
    create("rowdel", false);
    change("attach RowDeletingIterator", () -> proxy.attachIterator(root, "rowdel", iterator(10, "del", "user.RowDeletingIterator"), ALL_SCOPES));
    write("rowdel", "r", put("f", "old", 1, "old"), put("f", "same", 2, "same"), put("f", "new", 3, "new"), put("", "", 2, "DEL_ROW"));
    ask("row deleted", () -> scan("rowdel"));
    ask("row deleted, one family", () -> scan("rowdel", new ScanOptions().setColumns(List.of(column("f", null)))));
    flush("rowdel");
    write("rowdel", "r", put("f", "late", 1, "late"));
    ask("the marker outlives a flush", () -> values(scan("rowdel")));
    compact("rowdel");
    write("rowdel", "r", put("f", "later", 1, "later"));
    ask("but not a compaction", () -> values(scan("rowdel")));
  }

  static String base64(String s) {
    return Base64.getEncoder().encodeToString(bytes(s).array());
  }

  static void indexes() throws TException {
    section("indexes");
    create("index", true);
    write("index", "s1", put("cat", "d1", 1, ""), put("cat", "d2", 1, ""), put("dog", "d2", 1, ""), put("dog", "d3", 1, ""));
    write("index", "s2", put("cat", "d4", 1, ""), put("dog", "d4", 1, ""), put("cat", "d5", 1, ""));
    String terms = base64("cat") + "\n" + base64("dog") + "\n";
    through("index", true, "user.IntersectingIterator", "columnFamilies", terms);
    through("index", true, "user.IntersectingIterator", "columnFamilies", terms, "notFlag", base64("\0\1"));
    through("index", true, "user.IntersectingIterator", "columnFamilies", terms, "notFlag", base64("\1\0"));
    through("index", true, "user.IntersectingIterator", "columnFamilies", terms, "notFlag", base64("\0\1") + "\n");
    through("index", true, "user.IntersectingIterator", "columnFamilies", base64("dog"));
    create("docs", true);
    write("docs", "s", put("e\0t", "d1", 1, "one"), put("e\0t", "d2", 1, "two"),
        put("i", "cat\0t\0d1\0x", 1, ""), put("i", "cat\0t\0d2\0y", 1, ""), put("i", "dog\0t\0d2\0z", 1, ""));
    through("docs", true, "user.IndexedDocIterator", "columnFamilies", terms);
  }

  static void combine(String className, String type, boolean lossy, String... versions) throws TException {
    String row = className + " " + type + (lossy ? " lossy " : " ") + show(List.of(versions));
    var updates = new ColumnUpdate[versions.length];
    Arrays.setAll(updates, i -> put("f", "q", i + 1, versions[i]));
    write("combine", row, updates);
    var combiner = iterator(5, "c", "user." + className, "all", "true", "type", type, "lossy", "" + lossy);
    ask(row, () -> values(scan("combine", new ScanOptions().setRange(proxy.getRowRange(bytes(row))).setIterators(List.of(combiner)))));
  }

  static void combiners() throws TException {
    section("combiners");
    create("combine", false);
    String sum = "SummingCombiner", max = Long.toString(Long.MAX_VALUE), decimal = "BigDecimalCombiner$BigDecimal";
    combine(sum, "STRING", false, "1", "+2", "-10");
    combine(sum, "STRING", false, "007");
    combine(sum, "STRING", false, "-5", "1", max);
    combine(sum, "STRING", false, "1", " 2");
    combine(sum, "STRING", true, "1", "x", "2");
    combine(sum, "STRING", true, "x");
    combine(sum, "string", false, "1");
    combine(sum, "VARLEN", false, "\u007f", "\1");
    combine(sum, "VARLEN", false, "\u0090", "\u00ff");
    combine(sum, "FIXEDLEN", false, "\0\0\0\0\0\0\0\u00ff", "\0\0\0\0\0\0\0\1extra");
    combine(sum, "FIXEDLEN", false, "\1");
    combine(sum, "class:" + CORE + "iterators.LongCombiner$StringEncoder", false, "1", "2");
    for (String name : List.of("MinCombiner", "MaxCombiner")) {
      combine(name, "STRING", false, "3", "-4", "10");
      combine(name, "STRING", true, "x");
    }
    combine("SummingArrayCombiner", "STRING", false, "1,2", "10,,30,,");
    combine("SummingArrayCombiner", "STRING", false, "");
    combine("SummingArrayCombiner", "VARLEN", false, "\2\1\2", "\1\5");
    combine("SummingArrayCombiner", "FIXEDLEN", false, "\1\0\0\0\0\0\0\0\1", "\1\0\0\0\0\0\0\0\2");
    combine(decimal + "SummingCombiner", "", false, "1.50", "2.5", "-1e1");
    combine(decimal + "SummingCombiner", "", false, "1e3", "2E+3");
    combine(decimal + "SummingCombiner", "", false, "0.00000001");
    combine(decimal + "MinCombiner", "", false, "1.0", "1.00", "2");
    combine(decimal + "MaxCombiner", "", false, "2.0", "2.00", "1");

    create("counts", true);
    var counter = iterator(10, "sum", "user.SummingCombiner", "columns", "f,g:a,h%2ei", "type", "STRING");
    change("attach", () -> proxy.attachIterator(root, "counts", counter, ALL_SCOPES));
    for (int i = 0; i < 3; i++) {
      write("counts", "r", put("f", "x", "1"), put("f", "x", "1"), put("g", "a", "1"), put("g", "b", "1"), put("h.i", "", "1"));
      if (i < 2) {
        flush("counts");
      }
    }
    ask("across files and memory", () -> scan("counts"));
    write("counts", "r", delete("f", "x"));
    write("counts", "r", put("f", "x", "5"));
    ask("after a delete", () -> values(scan("counts")));
    compact("counts");
    change("remove", () -> proxy.removeIterator(root, "counts", "sum", ALL_SCOPES));
    ask("as compacted", () -> scan("counts"));
    through("counts", false, "user.SummingCombiner", "type", "STRING");
    through("counts", false, "user.SummingCombiner", "all", "true");
    through("counts", false, "user.SummingCombiner", "type", "STRING", "columns", "h.i");
    through("counts", false, "user.SummingCombiner", "type", "STRING", "columns", "", "all", "true");
  }

  static void compactions() throws TException {
    section("compactions");
    String t = "compacted";
    var erase = List.of(iterator(5, "erase", "DevNull"));
    create(t, true);
    proxy.addSplits(root, t, byteSet("b", "d", "f"));
    writeRows(t, "abcdefgh");
    run("erase without a flush", () -> proxy.compactTable(root, t, null, null, erase, false, true, null));
    ask("memory is untouched", () -> rows(scan(t)));
    run("erase (b, c]", () -> proxy.compactTable(root, t, bytes("b"), bytes("c"), erase, true, true, null));
    ask("whole tablets are erased", () -> rows(scan(t)));
    run("filter", () -> compact(t, iterator(5, "keep", "user.RegExFilter", "rowRegex", "[a-g]")));
    ask("filtered", () -> rows(scan(t)));
    run("reversed bounds", () -> proxy.compactTable(root, t, bytes("c"), bytes("b"), null, true, true, null));
    run("equal bounds", () -> proxy.compactTable(root, t, bytes("b"), bytes("b"), null, true, true, null));
    run("flush with reversed bounds", () -> proxy.flushTable(root, t, bytes("c"), bytes("b"), true));
    run("flush with equal bounds", () -> proxy.flushTable(root, t, bytes("b"), bytes("b"), true));
    run("unknown iterator", () -> compact(t, iterator(5, "i", "NoSuch")));
    run("unknown strategy", () -> proxy.compactTable(root, t, null, null, null, true, true, new CompactionStrategyConfig("no.Such", map())));
    for (String strategy : List.of("EverythingCompactionStrategy", "DefaultCompactionStrategy")) {
      run(strategy, () -> proxy.compactTable(root, t, null, null, null, true, true, new CompactionStrategyConfig("org.apache.accumulo.tserver.compaction." + strategy, map())));
    }
    run("cancel nothing", () -> proxy.cancelCompaction(root, t));
    change("attach to flushes only", () -> proxy.attachIterator(root, t, iterator(5, "large", "user.LargeRowFilter", "max_columns", "1"), Set.of(IteratorScope.MINC)));
    write(t, "z", put("f", "a", 1, "v"), put("f", "b", 1, "v"));
    ask("before the flush", () -> Writes.row(t, "z"));
    flush(t);
    ask("after the flush", () -> Writes.row(t, "z"));
  }
}
