import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.nio.ByteBuffer;
import java.util.*;
import java.util.stream.Collectors;
import org.apache.accumulo.proxy.thrift.*;
import org.apache.thrift.TException;

/** Short ways to build arguments and to make the commonest calls. In a string, a char is a byte. */
class Calls extends Steps {
  static final String CORE = "org.apache.accumulo.core.";
  static final String VISIBILITY_CONSTRAINT = CORE + "constraints.VisibilityConstraint";
  static final Set<IteratorScope> ALL_SCOPES = EnumSet.allOf(IteratorScope.class);
  static final Set<IteratorScope> SCAN_SCOPE = EnumSet.of(IteratorScope.SCAN);

  static ByteBuffer bytes(String s) {
    return s == null ? null : ByteBuffer.wrap(s.getBytes(ISO_8859_1));
  }

  static Set<ByteBuffer> byteSet(String... items) {
    return Arrays.stream(items).map(Calls::bytes).collect(Collectors.toSet());
  }

  static Map<String, String> map(String... pairs) {
    var m = new TreeMap<String, String>();
    for (int i = 0; i < pairs.length; i += 2) {
      m.put(pairs[i], pairs[i + 1]);
    }
    return m;
  }

  static Map<String, String> withPrefix(Map<String, String> properties, String prefix) {
    var some = new TreeMap<>(properties);
    some.keySet().removeIf(k -> !k.startsWith(prefix));
    return some;
  }

  static Key key(String row) {
    return new Key().setRow(bytes(row));
  }

  static Key key(String row, String family, String qualifier) {
    return key(row).setColFamily(bytes(family)).setColQualifier(bytes(qualifier));
  }

  static Range range(Key start, boolean startInclusive, Key stop, boolean stopInclusive) {
    return new Range(start, startInclusive, stop, stopInclusive);
  }

  static ColumnUpdate put(String family, String qualifier, String value) {
    return new ColumnUpdate(bytes(family), bytes(qualifier)).setValue(bytes(value));
  }

  static ColumnUpdate put(String family, String qualifier, long timestamp, String value) {
    return put(family, qualifier, value).setTimestamp(timestamp);
  }

  static ColumnUpdate labelled(String qualifier, String label) {
    return put("f", qualifier, 1, "").setColVisibility(bytes(label));
  }

  static ColumnUpdate delete(String family, String qualifier) {
    return new ColumnUpdate(bytes(family), bytes(qualifier)).setDeleteCell(true);
  }

  static Map<ByteBuffer, List<ColumnUpdate>> cells(String row, ColumnUpdate... updates) {
    return Map.of(bytes(row), List.of(updates));
  }

  static ScanColumn column(String family, String qualifier) {
    return new ScanColumn(bytes(family)).setColQualifier(bytes(qualifier));
  }

  /** The class is named from the package of iterators down. */
  static IteratorSetting iterator(int priority, String name, String className, String... options) {
    return new IteratorSetting(priority, name, CORE + "iterators." + className, map(options));
  }

  static void create(String table, boolean versioning) throws TException {
    proxy.createTable(root, table, versioning, TimeType.LOGICAL);
    settle();
  }

  static void write(String table, String row, ColumnUpdate... updates) throws TException {
    proxy.updateAndFlush(root, table, cells(row, updates));
  }

  /** Writes one cell to the row of each letter. */
  static void writeRows(String table, String letters) throws TException {
    var rows = new HashMap<ByteBuffer, List<ColumnUpdate>>();
    letters.chars().forEach(c -> rows.put(bytes(Character.toString(c)), List.of(put("f", "q", 1, "v"))));
    proxy.updateAndFlush(root, table, rows);
  }

  static void flush(String table) throws TException {
    proxy.flushTable(root, table, null, null, true);
  }

  static void compact(String table, IteratorSetting... iterators) throws TException {
    proxy.compactTable(root, table, null, null, List.of(iterators), true, true, null);
  }

  static List<KeyValue> drain(String scanner) throws TException {
    var entries = new ArrayList<KeyValue>();
    ScanResult page;
    do {
      page = proxy.nextK(scanner, 7);
      page.results.forEach(e -> entries.add(e.deepCopy()));
    } while (page.more);
    proxy.closeScanner(scanner);
    return entries;
  }

  static List<KeyValue> scan(String table, ScanOptions options) throws TException {
    return drain(proxy.createScanner(root, table, options));
  }

  static List<KeyValue> scan(String table, IteratorSetting... iterators) throws TException {
    return scan(table, new ScanOptions().setIterators(List.of(iterators)));
  }

  static List<String> rows(List<KeyValue> entries) {
    return entries.stream().map(e -> show(e.key.row)).distinct().toList();
  }

  static List<String> values(List<KeyValue> entries) {
    return entries.stream().map(e -> show(e.value)).toList();
  }

  static List<ByteBuffer> splits(String table) throws TException {
    return proxy.listSplits(root, table, Integer.MAX_VALUE);
  }
}
