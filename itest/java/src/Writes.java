import java.util.*;
import org.apache.accumulo.proxy.thrift.*;
import org.apache.thrift.TException;

/** Mutations, writers, constraints and conditional writes. */
class Writes extends Calls {
  static void play() throws TException {
    mutations();
    clocks();
    writers();
    constraints();
    conditions();
  }

  static List<KeyValue> row(String table, String row) throws TException {
    return scan(table, new ScanOptions().setRange(proxy.getRowRange(bytes(row))));
  }

  static void mutation(String name, ColumnUpdate... updates) {
    ask(name, () -> List.of(attempt(() -> write("writes", name, updates)), row("writes", name).stream().map(e -> show(e).substring(name.length() + 1)).toList()));
  }

  static void mutations() throws TException {
    section("mutations");
    create("writes", false);
    mutation("first", put("f", "q", "v"));
    mutation("explicit time", put("f", "q", 100, "v"), put("f", "r", "v"));
    mutation("after an explicit time", put("f", "q", "v"));
    mutation("no value", put("f", "q", null));
    mutation("same key twice", put("f", "q", "1"), put("f", "q", "2"));
    mutation("delete then put", delete("f", "q"), put("f", "q", "v"));
    mutation("put then delete", put("f", "q", "v"), delete("f", "q"));
    mutation("delete between", put("f", "q", 1, "1"), put("f", "q", 3, "3"), delete("f", "q").setTimestamp(2));
    mutation("deleteCell false", put("f", "q", "v").setDeleteCell(false));
    mutation("extreme times", put("f", "q", Long.MAX_VALUE, "a"), put("f", "q", Long.MIN_VALUE, "b"), put("f", "q", 0, "c"));
    mutation("no updates");
    mutation("no family", put(null, "q", "v"));
    mutation("no qualifier", put("f", null, "v"));
    mutation("one bad label", put("f", "q", "v"), labelled("r", "A|"));
    mutation("after refusals", put("f", "q", "v"));
    run("empty row", () -> write("writes", "", put("", "", "")));
    ask("read the empty row", () -> row("writes", ""));
    run("no rows", () -> proxy.updateAndFlush(root, "writes", Map.of()));
    run("absent rows", () -> proxy.updateAndFlush(root, "writes", null));
    write("writes", "old", delete("f", "q").setTimestamp(10));
    flush("writes");
    write("writes", "old", put("f", "q", 5, "hidden"));
    ask("put under a flushed delete", () -> row("writes", "old"));
    compact("writes");
    write("writes", "old", put("f", "q", 4, "seen"));
    ask("put after the delete is compacted", () -> row("writes", "old"));
    ask("same key twice, compacted", () -> values(row("writes", "same key twice")));
  }

  static void clocks() throws TException {
    section("clocks");
    proxy.createTable(root, "millis", true, TimeType.MILLIS);
    settle();
    proxy.updateAndFlush(root, "millis", Map.of(bytes("a"), List.of(put("f", "q", "v")), bytes("b"), List.of(put("f", "q", "v"))));
    ask("millis", () -> scan("millis"));
    ask("times in one batch", () -> scan("millis").stream().map(e -> e.key.timestamp).distinct().count());
    create("logical", true);
    write("logical", "a", put("f", "q", "v"));
    proxy.addSplits(root, "logical", byteSet("m"));
    for (String row : List.of("b", "x", "y")) {
      write("logical", row, put("f", "q", "v"));
    }
    proxy.mergeTablets(root, "logical", null, null);
    write("logical", "c", put("f", "q", "v"));
    ask("across a split and a merge", () -> scan("logical"));
    proxy.cloneTable(root, "logical", "logical_clone", true, null, null);
    settle();
    write("logical_clone", "d", put("f", "q", "v"));
    ask("in a clone", () -> row("logical_clone", "d"));
    proxy.deleteRows(root, "logical", null, null);
    write("logical", "e", put("f", "q", "v"));
    ask("after deleting all rows", () -> scan("logical"));
  }

  /** Sends each update, and returns how a flush and a close end. */
  @SafeVarargs
  static List<String> through(String writer, Map<java.nio.ByteBuffer, List<ColumnUpdate>>... updates) throws TException {
    for (var cells : updates) {
      proxy.update(writer, cells);
    }
    return List.of(attempt(() -> proxy.flush(writer)), attempt(() -> proxy.closeWriter(writer)));
  }

  static void writers() throws TException {
    section("writers");
    create("writers", true);
    for (Durability d : Durability.values()) {
      ask("durability " + d, () -> through(proxy.createWriter(root, "writers", new WriterOptions().setDurability(d)), cells(d.name(), put("f", "q", "v"))));
    }
    String w = proxy.createWriter(root, "writers", null);
    proxy.update(w, cells("r", put("f", "q", "1")));
    proxy.update(w, cells("r", put("f", "q", "2")));
    run("close", () -> proxy.closeWriter(w));
    ask("written in order", () -> scan("writers"));
    ask("closed", () -> through(w));
    ask("not a UUID", () -> through("junk"));
    ask("update of an unknown id", () -> through(Scans.NO_SUCH_ID, cells("r", put("f", "q", "v"))));
    reconnect();
    ask("bad label", () -> through(proxy.createWriter(root, "writers", null), cells("x", labelled("q", "A|"))));
    reconnect();
    ask("no updates", () -> through(proxy.createWriter(root, "writers", null), cells("x")));
    reconnect();
    ask("negative options", () -> through(proxy.createWriter(root, "writers", new WriterOptions(-1, -1, -1, -1))));
    String orphan = proxy.createWriter(root, "writers", null);
    change("delete the table", () -> proxy.deleteTable(root, "writers"));
    ask("to a deleted table", () -> through(orphan, cells("r", put("f", "q", "v"))));
    reconnect();
  }

  static void constraints() throws TException {
    section("constraints");
    String t = "constrained";
    ColumnUpdate unreadable = labelled("q", "A&D");
    create(t, true);
    ask("with versioning", () -> proxy.listConstraints(root, t));
    ask("without versioning", () -> proxy.listConstraints(root, "writes"));
    run("key at the limit", () -> write(t, "k", put("f", "q".repeat((1 << 20) - 2), "v")));
    run("key over the limit", () -> write(t, "k", put("f", "q".repeat((1 << 20) - 1), "v")));
    ask("add", () -> proxy.addConstraint(root, t, VISIBILITY_CONSTRAINT));
    settle();
    ask("add again", () -> proxy.addConstraint(root, t, VISIBILITY_CONSTRAINT));
    run("violate", () -> proxy.updateAndFlush(root, t, Map.of(bytes("bad"), List.of(put("f", "r", "v"), unreadable), bytes("good"), List.of(put("f", "q", "v"), labelled("q", "A|D")))));
    ask("the others are written", () -> rows(scan(t)));
    String w = proxy.createWriter(root, t, null);
    proxy.update(w, cells("bad", unreadable));
    run("flush a violation", () -> proxy.flush(w));
    ask("the writer is dead", () -> through(w, cells("late", put("f", "q", "v"))));
    run("a failed close keeps the id", () -> proxy.closeWriter(w));
    ask("nothing more is written", () -> rows(scan(t)));
    ask("conditional", () -> proxy.updateRowConditionally(root, t, bytes("c"), new ConditionalUpdates(List.of(absent("q")), List.of(unreadable))));
    ask("conditional, also rejected", () -> proxy.updateRowConditionally(root, t, bytes("good"), new ConditionalUpdates(List.of(absent("q")), List.of(unreadable))));
    change("remove", () -> proxy.removeConstraint(root, t, 1));
    run("remove an unknown number", () -> proxy.removeConstraint(root, t, 9));
    ask("the lowest free number", () -> proxy.addConstraint(root, t, CORE + "constraints.NoDeleteConstraint"));
    settle();
    run("put under NoDeleteConstraint", () -> write(t, "v", put("f", "q", "v")));
    run("delete under NoDeleteConstraint", () -> write(t, "v", delete("f", "q")));
    change("remove NoDeleteConstraint", () -> proxy.removeConstraint(root, t, 1));
    run("write again", () -> write(t, "u", put("f", "q", "v")));
    ask("add an unknown class", () -> proxy.addConstraint(root, t, "no.Such"));
    settle();
    run("write with an unknown class", () -> write(t, "u", put("f", "q", "v")));
    ask("list", () -> proxy.listConstraints(root, t));
  }

  static Condition absent(String qualifier) {
    return new Condition(new Column(bytes("f"), bytes(qualifier), bytes("")));
  }

  static Condition holds(String qualifier, String value) {
    return absent(qualifier).setValue(bytes(value));
  }

  static Condition withLabel(String label) {
    return new Condition(new Column(bytes("f"), bytes("secret"), bytes(label))).setValue(bytes(""));
  }

  static ConditionalUpdates putIf(Condition... conditions) {
    return new ConditionalUpdates(List.of(conditions), List.of(put("out", "q", "v")));
  }

  static void conditions() throws TException {
    section("conditions");
    create("cond", false);
    write("cond", "r", put("f", "q", 2, "3"), put("f", "q", 1, "4"), put("f", "empty", 1, ""), labelled("secret", "A"),
        put("f", "gone", 1, "v"), delete("f", "gone").setTimestamp(1));
    var sum = List.of(iterator(5, "sum", "user.SummingCombiner", "all", "true", "type", "STRING"));
    Map<String, ConditionalUpdates> cases = new LinkedHashMap<>();
    cases.put("absent", putIf(absent("other")));
    cases.put("absent, but is not", putIf(absent("q")));
    cases.put("absent, but is empty", putIf(absent("empty")));
    cases.put("absent since deleted", putIf(absent("gone")));
    cases.put("absent under this label", putIf(absent("secret")));
    cases.put("empty value", putIf(holds("empty", "")));
    cases.put("empty value, but absent", putIf(holds("other", "")));
    cases.put("newest value", putIf(holds("q", "3")));
    cases.put("older value", putIf(holds("q", "4")));
    cases.put("older value at its time", putIf(holds("q", "4").setTimestamp(1)));
    cases.put("absent at a time", putIf(absent("q").setTimestamp(7)));
    cases.put("one of two", putIf(holds("q", "3"), absent("q")));
    cases.put("through a combiner", putIf(holds("q", "7").setIterators(sum)));
    cases.put("label", putIf(withLabel("A")));
    cases.put("label not held", putIf(withLabel("B")));
    cases.put("absent label", putIf(new Condition(new Column(bytes("f"), bytes("other"), null))));
    cases.put("bad label", putIf(withLabel("A|")));
    cases.put("no conditions", putIf());
    cases.put("no updates", new ConditionalUpdates(List.of(absent("other")), List.of()));
    String w = proxy.createConditionalWriter(root, "cond", new ConditionalWriterOptions().setAuthorizations(byteSet("A")));
    cases.forEach((name, updates) -> ask(name, () -> proxy.updateRowsConditionally(w, Map.of(bytes("r"), updates)).get(bytes("r"))));
    ask("accepted writes", () -> scan("cond", new ScanOptions().setColumns(List.of(column("out", null)))).size());
    ask("two rows", () -> proxy.updateRowsConditionally(w, Map.of(bytes("r"), putIf(absent("q")), bytes("s"), putIf(absent("q")))));
    ask("no rows", () -> proxy.updateRowsConditionally(w, Map.of()));
    ask("single row", () -> proxy.updateRowConditionally(root, "cond", bytes("r"), putIf(holds("q", "3"))));
    ask("single row with a label", () -> proxy.updateRowConditionally(root, "cond", bytes("r"), putIf(withLabel("A"))));
    ask("single row with no conditions", () -> proxy.updateRowConditionally(root, "cond", bytes("r"), putIf()));
    String greedy = proxy.createConditionalWriter(root, "cond", new ConditionalWriterOptions().setAuthorizations(byteSet("D")));
    ask("too many authorizations", () -> proxy.updateRowsConditionally(greedy, Map.of(bytes("r"), putIf(absent("q")))));
    run("no options", () -> proxy.createConditionalWriter(root, "cond", null));
    run("close", () -> proxy.closeConditionalWriter(w));
    run("close again", () -> proxy.closeConditionalWriter(w));
    run("close what is not a UUID", () -> proxy.closeConditionalWriter("junk"));
    ask("closed", () -> proxy.updateRowsConditionally(w, Map.of(bytes("r"), putIf(absent("q")))));
  }
}
