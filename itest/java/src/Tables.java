import java.util.*;
import org.apache.accumulo.proxy.thrift.*;
import org.apache.thrift.TException;

/** The life of tables and namespaces. */
class Tables extends Calls {
  static void play() throws TException {
    instance();
    tables();
    missing();
    offline();
    namespaces();
  }

  static void instance() throws TException {
    section("instance");
    ask("tables", () -> proxy.tableIdMap(root));
    ask("namespaces", () -> proxy.namespaceIdMap(root));
    ask("built-in namespaces", () -> List.of(proxy.systemNamespace(), proxy.defaultNamespace()));
    ask("users", () -> proxy.listLocalUsers(root));
    ask("has a tablet server", () -> !proxy.getTabletServers(root).isEmpty());
    String server = proxy.getTabletServers(root).get(0);
    run("ping", () -> proxy.pingTabletServer(root, server));
    run("active scans", () -> proxy.getActiveScans(root, server));
    run("active compactions", () -> proxy.getActiveCompactions(root, server));
    ask("site configuration", () -> proxy.getSiteConfiguration(root).get("table.split.threshold"));
  }

  static void tables() throws TException {
    section("tables");
    run("create", () -> create("t", true));
    run("create again", () -> create("t", true));
    run("create without a time type", () -> proxy.createTable(root, "T_2", true, null));
    for (String name : List.of("", "a-b", "a b", "a.b.c", ".a", "a.", "nowhere.t", "accumulo.t", "accumulo.metadata")) {
      run("create '" + name + "'", () -> create(name, true));
    }
    for (String name : List.of("t", "T", "a-b", "", "nowhere.t", "accumulo.root")) {
      ask("exists '" + name + "'", () -> proxy.tableExists(root, name));
    }
    String id = proxy.tableIdMap(root).get("t");
    run("rename", () -> proxy.renameTable(root, "t", "u"));
    ask("rename keeps the id", () -> id.equals(proxy.tableIdMap(root).get("u")));
    run("rename to a taken name", () -> proxy.renameTable(root, "u", "T_2"));
    run("rename to itself", () -> proxy.renameTable(root, "u", "u"));
    run("rename to a bad name", () -> proxy.renameTable(root, "u", "a-b"));
    run("rename a system table", () -> proxy.renameTable(root, "accumulo.metadata", "accumulo.m"));
    run("delete a system table", () -> proxy.deleteTable(root, "accumulo.metadata"));
    run("delete a bad name", () -> proxy.deleteTable(root, "a-b"));
    run("scan a bad name", () -> scan("a-b"));
    run("clear the locator cache", () -> proxy.clearLocatorCache(root, "u"));
    ask("list", () -> proxy.listTables(root).stream().filter(t -> !t.startsWith("accumulo.")).sorted().toList());
    run("delete", () -> proxy.deleteTable(root, "u"));
    ask("exists after delete", () -> proxy.tableExists(root, "u"));
  }

  static void missing() {
    for (String t : List.of("none", "nowhere.none")) {
      section("missing table " + t);
      onTable(t);
      run("delete", () -> proxy.deleteTable(root, t));
    }
  }

  static void offline() throws TException {
    section("offline");
    create("off", true);
    proxy.addSplits(root, "off", byteSet("b"));
    writeRows("off", "abc");
    change("take offline", () -> proxy.offlineTable(root, "off", true));
    onTable("off");
    change("online", () -> proxy.onlineTable(root, "off_renamed", true));
    run("online again", () -> proxy.onlineTable(root, "off_renamed", true));
    ask("rows", () -> rows(scan("off_renamed")));
    ask("rows of the clone", () -> rows(scan("off_clone")));
  }

  /** Tries most calls that name a table. */
  static void onTable(String t) {
    var setting = iterator(5, "i", "user.VersioningIterator");
    run("createScanner", () -> proxy.createScanner(root, t, null));
    run("createBatchScanner", () -> proxy.createBatchScanner(root, t, new BatchScanOptions()));
    run("createWriter", () -> proxy.createWriter(root, t, null));
    run("createConditionalWriter", () -> proxy.createConditionalWriter(root, t, new ConditionalWriterOptions()));
    run("updateAndFlush", () -> write(t, "r", put("f", "q", "v")));
    run("updateRowConditionally", () -> proxy.updateRowConditionally(root, t, bytes("r"), Writes.putIf(Writes.absent("q"))));
    run("getMaxRow", () -> proxy.getMaxRow(root, t, null, null, true, null, true));
    run("addSplits", () -> proxy.addSplits(root, t, byteSet("m")));
    ask("listSplits", () -> splits(t));
    ask("splitRangeByTablets", () -> proxy.splitRangeByTablets(root, t, range(null, true, null, true), 5).size());
    run("mergeTablets", () -> proxy.mergeTablets(root, t, null, null));
    run("deleteRows", () -> proxy.deleteRows(root, t, null, null));
    run("flushTable", () -> flush(t));
    run("compactTable", () -> proxy.compactTable(root, t, null, null, null, false, true, null));
    run("cancelCompaction", () -> proxy.cancelCompaction(root, t));
    run("getDiskUsage", () -> proxy.getDiskUsage(root, Set.of(t)));
    run("getTableProperties", () -> proxy.getTableProperties(root, t));
    run("setTableProperty", () -> proxy.setTableProperty(root, t, "table.custom.a", "b"));
    run("removeTableProperty", () -> proxy.removeTableProperty(root, t, "table.custom.a"));
    run("checkIteratorConflicts", () -> proxy.checkIteratorConflicts(root, t, setting, SCAN_SCOPE));
    change("attachIterator", () -> proxy.attachIterator(root, t, setting, SCAN_SCOPE));
    run("getIteratorSetting", () -> proxy.getIteratorSetting(root, t, "i", IteratorScope.SCAN));
    run("listIterators", () -> proxy.listIterators(root, t));
    run("removeIterator", () -> proxy.removeIterator(root, t, "i", SCAN_SCOPE));
    run("addConstraint", () -> proxy.addConstraint(root, t, VISIBILITY_CONSTRAINT));
    run("listConstraints", () -> proxy.listConstraints(root, t));
    run("removeConstraint", () -> proxy.removeConstraint(root, t, 2));
    run("setLocalityGroups", () -> proxy.setLocalityGroups(root, t, Map.of("g", Set.of("f"))));
    run("getLocalityGroups", () -> proxy.getLocalityGroups(root, t));
    run("testTableClassLoad", () -> proxy.testTableClassLoad(root, t, setting.iteratorClass, Settings.ITERATOR));
    run("clearLocatorCache", () -> proxy.clearLocatorCache(root, t));
    run("hasTablePermission", () -> proxy.hasTablePermission(root, "root", t, TablePermission.READ));
    run("revokeTablePermission", () -> proxy.revokeTablePermission(root, "root", t, TablePermission.BULK_IMPORT));
    run("grantTablePermission", () -> proxy.grantTablePermission(root, "root", t, TablePermission.BULK_IMPORT));
    run("offlineTable", () -> proxy.offlineTable(root, t, true));
    run("cloneTable", () -> proxy.cloneTable(root, t, "off_clone", true, null, null));
    run("renameTable", () -> proxy.renameTable(root, t, t + "_renamed"));
  }

  static void namespaces() throws TException {
    section("namespaces");
    change("create", () -> proxy.createNamespace(root, "n"));
    for (String name : List.of("n", "", "accumulo", "a.b", "a-b")) {
      run("create '" + name + "'", () -> proxy.createNamespace(root, name));
    }
    for (String name : List.of("n", "N", "", "a-b")) {
      ask("exists '" + name + "'", () -> proxy.namespaceExists(root, name));
    }
    ask("list", () -> proxy.listNamespaces(root));
    run("create a table", () -> create("n.t", true));
    writeRows("n.t", "a");
    run("move a table out", () -> proxy.renameTable(root, "n.t", "moved"));
    run("rename a table within", () -> proxy.renameTable(root, "n.t", "n.u"));
    run("clone a table out", () -> proxy.cloneTable(root, "n.u", "cloned_out", true, null, null));
    run("delete with a table", () -> proxy.deleteNamespace(root, "n"));
    change("rename", () -> proxy.renameNamespace(root, "n", "m"));
    ask("table under the new name", () -> scan("m.u"));
    ask("table under the old name", () -> scan("n.u"));
    run("rename to itself", () -> proxy.renameNamespace(root, "m", "m"));
    run("rename to a taken name", () -> proxy.renameNamespace(root, "m", "accumulo"));
    run("rename to a bad name", () -> proxy.renameNamespace(root, "m", "a-b"));
    for (String name : List.of("", "accumulo", "nowhere")) {
      run("rename '" + name + "'", () -> proxy.renameNamespace(root, name, "other"));
      run("delete '" + name + "'", () -> proxy.deleteNamespace(root, name));
    }
    proxy.deleteTable(root, "m.u");
    run("delete when empty", () -> proxy.deleteNamespace(root, "m"));

    section("missing namespace");
    var setting = iterator(5, "i", "user.VersioningIterator");
    run("get properties", () -> proxy.getNamespaceProperties(root, "m"));
    run("set a property", () -> proxy.setNamespaceProperty(root, "m", "table.custom.a", "b"));
    run("remove a property", () -> proxy.removeNamespaceProperty(root, "m", "table.custom.a"));
    run("attach an iterator", () -> proxy.attachNamespaceIterator(root, "m", setting, SCAN_SCOPE));
    run("list iterators", () -> proxy.listNamespaceIterators(root, "m"));
    run("add a constraint", () -> proxy.addNamespaceConstraint(root, "m", "a.B"));
    run("list constraints", () -> proxy.listNamespaceConstraints(root, "m"));
    run("load a class", () -> proxy.testNamespaceClassLoad(root, "m", setting.iteratorClass, Settings.ITERATOR));
    run("has a permission", () -> proxy.hasNamespacePermission(root, "root", "m", NamespacePermission.READ));
    run("grant", () -> proxy.grantNamespacePermission(root, "root", "m", NamespacePermission.READ));
    run("revoke", () -> proxy.revokeNamespacePermission(root, "root", "m", NamespacePermission.READ));
  }
}
