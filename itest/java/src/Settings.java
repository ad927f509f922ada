import java.util.*;
import org.apache.accumulo.proxy.thrift.*;
import org.apache.thrift.TException;

/** Properties, and the calls that edit them. */
class Settings extends Calls {
  static final String ITERATOR = CORE + "iterators.SortedKeyValueIterator";
  private static final String T = "ns.settings";

  static void play() throws TException {
    proxy.createNamespace(root, "ns");
    create(T, true);
    properties();
    iterators();
    inheritance();
    groups();
    classes();
  }

  static String property(String key) throws TException {
    return proxy.getTableProperties(root, T).get(key);
  }

  static void properties() throws TException {
    section("properties");
    ask("iterators of a new table", () -> withPrefix(proxy.getTableProperties(root, T), "table.iterator."));
    for (String key : List.of("split.threshold", "compaction.major.ratio", "file.max", "durability", "bloom.enabled", "groups.enabled", "file.compress.type", "scan.max.memory")) {
      ask("default " + key, () -> property("table." + key));
    }
    String[][] settings = {
      {"table.split.threshold", "10M"}, {"table.split.threshold", "10m"}, {"table.split.threshold", "1T"}, {"table.split.threshold", "1.5G"},
      {"table.split.threshold", "-1"}, {"table.file.max", "x"}, {"table.bloom.enabled", "TRUE"}, {"table.bloom.enabled", "yes"},
      {"table.compaction.minor.idle", "90"}, {"table.compaction.minor.idle", "1w"}, {"table.bloom.error.rate", "1%"},
      {"table.durability", "flush"}, {"table.durability", "never"}, {"table.custom.a", "b"}, {"table.custom.a", ""},
      {"table.bogus", "1"}, {"bogus", "1"}, {"tserver.bogus", "1"},
    };
    for (String[] s : settings) {
      ask("set " + s[0] + "=" + s[1], () -> {
        String outcome = attempt(() -> proxy.setTableProperty(root, T, s[0], s[1]));
        settle();
        return outcome + ", now " + property(s[0]);
      });
    }
    run("remove what is unset", () -> proxy.removeTableProperty(root, T, "table.custom.unset"));
    run("set a site key on the system", () -> proxy.setProperty(root, "instance.volumes", "file:///x"));
    run("set an unknown key on the system", () -> proxy.setProperty(root, "bogus", "1"));
    run("set a bad value on the system", () -> proxy.setProperty(root, "table.file.max", "x"));
    run("set an unknown key on a namespace", () -> proxy.setNamespaceProperty(root, "ns", "bogus", "1"));
  }

  static void iterators() throws TException {
    section("iterator settings");
    var grep = iterator(7, "grep", "user.GrepIterator", "term", "a,b", "x.y", "z");
    change("attach", () -> proxy.attachIterator(root, T, grep, Set.of(IteratorScope.SCAN, IteratorScope.MAJC)));
    ask("list", () -> proxy.listIterators(root, T));
    ask("get", () -> proxy.getIteratorSetting(root, T, "grep", IteratorScope.SCAN));
    ask("get in another scope", () -> proxy.getIteratorSetting(root, T, "grep", IteratorScope.MINC));
    ask("as properties", () -> withPrefix(proxy.getTableProperties(root, T), "table.iterator.scan.grep"));
    run("attach again", () -> proxy.attachIterator(root, T, grep, SCAN_SCOPE));
    run("name taken", () -> proxy.checkIteratorConflicts(root, T, iterator(8, "grep", "DevNull"), SCAN_SCOPE));
    run("priority taken", () -> proxy.checkIteratorConflicts(root, T, iterator(7, "other", "DevNull"), SCAN_SCOPE));
    run("free in another scope", () -> proxy.checkIteratorConflicts(root, T, grep, Set.of(IteratorScope.MINC)));
    run("no scopes", () -> proxy.attachIterator(root, T, iterator(9, "nowhere", "DevNull"), Set.of()));
    run("priority 0", () -> proxy.attachIterator(root, T, iterator(0, "zero", "DevNull"), SCAN_SCOPE));
    change("leave an option", () -> proxy.setTableProperty(root, T, "table.iterator.scan.left.opt.k", "v"));
    run("options taken", () -> proxy.checkIteratorConflicts(root, T, iterator(9, "left", "DevNull"), SCAN_SCOPE));
    change("attach an unknown class", () -> proxy.attachIterator(root, T, iterator(9, "grep2", "NoSuch"), SCAN_SCOPE));
    run("scan with it", () -> scan(T));
    change("remove from one scope", () -> proxy.removeIterator(root, T, "grep", SCAN_SCOPE));
    ask("a longer name stays", () -> proxy.listIterators(root, T));
    change("remove the unknown class", () -> proxy.removeIterator(root, T, "grep2", ALL_SCOPES));
    run("remove an unknown name", () -> proxy.removeIterator(root, T, "unknown", ALL_SCOPES));
    write(T, "r", put("f", "q", 1, "1"), put("f", "q", 2, "2"), put("f", "q", 3, "3"));
    ask("one version", () -> values(scan(T)));
    ask("a scan's option of the same name", () -> values(scan(T, iterator(21, "vers", "user.VersioningIterator", "maxVersions", "3"))));
    change("raise maxVersions", () -> proxy.setTableProperty(root, T, "table.iterator.scan.vers.opt.maxVersions", "2"));
    ask("two versions", () -> values(scan(T)));
  }

  static void inheritance() throws TException {
    section("inheritance");
    String key = "table.file.max";
    change("set on the system", () -> proxy.setProperty(root, key, "21"));
    ask("from the system", () -> List.of(proxy.getSiteConfiguration(root).get(key), proxy.getSystemConfiguration(root).get(key), property(key)));
    change("set on the namespace", () -> proxy.setNamespaceProperty(root, "ns", key, "22"));
    change("set on the table", () -> proxy.setTableProperty(root, T, key, "23"));
    ask("from the table", () -> List.of(proxy.getNamespaceProperties(root, "ns").get(key), property(key)));
    change("remove from the table", () -> proxy.removeTableProperty(root, T, key));
    ask("from the namespace", () -> property(key));
    change("remove from the namespace", () -> proxy.removeNamespaceProperty(root, "ns", key));
    change("remove from the system", () -> proxy.removeProperty(root, key));
    ask("the default again", () -> property(key));

    var sum = iterator(5, "sum", "user.SummingCombiner", "all", "true", "type", "STRING");
    change("attach an iterator", () -> proxy.attachNamespaceIterator(root, "ns", sum, SCAN_SCOPE));
    ask("the namespace's iterators", () -> proxy.listNamespaceIterators(root, "ns"));
    ask("its setting", () -> proxy.getNamespaceIteratorSetting(root, "ns", "sum", IteratorScope.SCAN));
    ask("an unknown setting", () -> proxy.getNamespaceIteratorSetting(root, "ns", "none", IteratorScope.SCAN));
    run("conflict in the namespace", () -> proxy.checkNamespaceIteratorConflicts(root, "ns", sum, SCAN_SCOPE));
    run("conflict in the table", () -> proxy.checkIteratorConflicts(root, T, sum, SCAN_SCOPE));
    change("remove through the table", () -> proxy.removeIterator(root, T, "sum", SCAN_SCOPE));
    ask("it still runs", () -> values(scan(T)));
    change("remove the iterator", () -> proxy.removeNamespaceIterator(root, "ns", "sum", SCAN_SCOPE));
    ask("it is gone", () -> values(scan(T)));

    ask("add a constraint", () -> proxy.addNamespaceConstraint(root, "ns", VISIBILITY_CONSTRAINT));
    settle();
    ask("the namespace's constraints", () -> proxy.listNamespaceConstraints(root, "ns"));
    run("the table's number 1 hides it", () -> write(T, "r", labelled("q", "D")));
    change("remove the table's", () -> proxy.removeConstraint(root, T, 1));
    run("now it applies", () -> write(T, "r", labelled("q", "D")));
    change("remove the constraint", () -> proxy.removeNamespaceConstraint(root, "ns", 1));
    ask("no constraints", () -> proxy.listConstraints(root, T));
  }

  static void groups() throws TException {
    section("locality groups");
    String t = "grouped";
    create(t, true);
    ask("none", () -> proxy.getLocalityGroups(root, t));
    change("set", () -> proxy.setLocalityGroups(root, t, Map.of("one", Set.of("a", "c"), "two", Set.of("x,y\\\t"))));
    ask("get", () -> proxy.getLocalityGroups(root, t));
    ask("as a property", () -> proxy.getTableProperties(root, t).get("table.group.two"));
    write(t, "r", put("a", "", 1, "a"), put("b", "", 1, "b"), put("c", "", 1, "c"), put("x,y\\\t", "", 1, "x"));
    flush(t);
    ask("scan", () -> values(scan(t)));
    ask("scan two groups", () -> values(scan(t, new ScanOptions().setColumns(List.of(column("b", null), column("c", null))))));
    run("overlapping", () -> proxy.setLocalityGroups(root, t, Map.of("one", Set.of("a"), "two", Set.of("a"))));
    run("an empty one", () -> proxy.setLocalityGroups(root, t, Map.of("one", Set.of())));
    change("replace", () -> proxy.setLocalityGroups(root, t, Map.of("three", Set.of("b"))));
    ask("replaced", () -> withPrefix(proxy.getTableProperties(root, t), "table.group"));
    compact(t);
    ask("scan after regrouping", () -> values(scan(t)));
    change("clear", () -> proxy.setLocalityGroups(root, t, Map.of()));
    ask("cleared", () -> proxy.getLocalityGroups(root, t));
  }

  static void classes() {
    section("classes");
    String sum = CORE + "iterators.user.SummingCombiner";
    String[][] cases = {
      {sum, ITERATOR}, {sum, CORE + "iterators.Combiner"}, {sum, CORE + "iterators.Filter"}, {sum, CORE + "iterators.OptionDescriber"},
      {sum, sum}, {sum, "java.lang.Object"}, {CORE + "iterators.user.RegExFilter", CORE + "iterators.Filter"},
      {sum, "no.Such"}, {"no.Such", ITERATOR}, {VISIBILITY_CONSTRAINT, CORE + "constraints.Constraint"}, {VISIBILITY_CONSTRAINT, ITERATOR},
    };
    for (String[] c : cases) {
      ask((c[0] + " as " + c[1]).replace(CORE, ""), () -> List.of(
          proxy.testClassLoad(root, c[0], c[1]), proxy.testNamespaceClassLoad(root, "ns", c[0], c[1]), proxy.testTableClassLoad(root, T, c[0], c[1])));
    }
  }
}
