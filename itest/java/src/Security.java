import java.nio.ByteBuffer;
import java.util.*;
import org.apache.accumulo.proxy.thrift.*;
import org.apache.thrift.TException;

/** Users, and what each permission lets one do. */
class Security extends Calls {
  private static final String T = "sec.t";

  static void play() throws TException {
    users();
    permissions();
    owners();
  }

  static void users() throws TException {
    section("users");
    run("wrong password", () -> login("root", "wrong"));
    run("unknown user", () -> login("nobody", "x"));
    run("no password", () -> proxy.login("root", map()));
    run("junk for a token", () -> proxy.createTable(bytes("junk"), "x", true, null));
    change("create", () -> proxy.createLocalUser(root, "ann", bytes("one")));
    run("create again", () -> proxy.createLocalUser(root, "ann", bytes("two")));
    ask("list", () -> proxy.listLocalUsers(root));
    ask("authenticate", () -> proxy.authenticateUser(root, "ann", map("password", "one")));
    ask("authenticate wrongly", () -> proxy.authenticateUser(root, "ann", map("password", "two")));
    ask("authenticate nobody", () -> proxy.authenticateUser(root, "nobody", map("password", "one")));
    ask("no authorizations", () -> proxy.getUserAuthorizations(root, "ann"));
    ByteBuffer first = login("ann", "one");
    ask("authenticate oneself", () -> proxy.authenticateUser(first, "ann", map("password", "one")));
    change("change one's own password", () -> proxy.changeLocalUserPassword(first, "ann", bytes("two")));
    run("old token", () -> proxy.listLocalUsers(first));
    run("old token where undeclared", () -> proxy.listTables(first));
    ByteBuffer second = login("ann", "two");
    change("drop", () -> proxy.dropLocalUser(root, "ann"));
    run("token of a dropped user", () -> proxy.listLocalUsers(second));
    run("drop again", () -> proxy.dropLocalUser(root, "ann"));
    run("password of nobody", () -> proxy.changeLocalUserPassword(root, "ann", bytes("x")));
    run("get authorizations of nobody", () -> proxy.getUserAuthorizations(root, "ann"));
    run("set authorizations of nobody", () -> proxy.changeUserAuthorizations(root, "ann", byteSet("A")));
    run("grant to nobody", () -> proxy.grantSystemPermission(root, "ann", SystemPermission.SYSTEM));
    run("grant a table to nobody", () -> proxy.grantTablePermission(root, "ann", "scans", TablePermission.READ));
    ask("permission of nobody", () -> proxy.hasSystemPermission(root, "ann", SystemPermission.SYSTEM));
    run("drop root", () -> proxy.dropLocalUser(root, "root"));
    run("revoke from root", () -> proxy.revokeSystemPermission(root, "root", SystemPermission.CREATE_TABLE));
  }

  /** Calls that change nothing that another depends on, or whose change root then undoes. */
  static Map<String, Action> probes(ByteBuffer user, String server) {
    Map<String, Action> p = new LinkedHashMap<>();
    p.put("scan", () -> drain(proxy.createScanner(user, T, null)));
    p.put("getMaxRow", () -> proxy.getMaxRow(user, T, null, null, true, null, true));
    p.put("getDiskUsage", () -> proxy.getDiskUsage(user, Set.of(T)));
    p.put("write", () -> proxy.updateAndFlush(user, T, cells("r", put("f", "q", "v"))));
    p.put("writeIf", () -> proxy.updateRowConditionally(user, T, bytes("r"), Writes.putIf(Writes.absent("x"))));
    p.put("flush", () -> proxy.flushTable(user, T, null, null, false));
    p.put("compact", () -> proxy.compactTable(user, T, null, null, null, false, true, null));
    p.put("cancel", () -> proxy.cancelCompaction(user, T));
    p.put("split", () -> proxy.addSplits(user, T, byteSet("s")));
    p.put("deleteRows", () -> proxy.deleteRows(user, T, bytes("x"), null));
    p.put("merge", () -> proxy.mergeTablets(user, T, null, null));
    p.put("online", () -> proxy.onlineTable(user, T, true));
    p.put("setTableProperty", () -> proxy.setTableProperty(user, T, "table.custom.a", "b"));
    p.put("setNamespaceProperty", () -> proxy.setNamespaceProperty(user, "sec", "table.custom.a", "b"));
    p.put("setProperty", () -> proxy.removeProperty(user, "table.custom.a"));
    p.put("activeScans", () -> proxy.getActiveScans(user, server));
    p.put("activeCompactions", () -> proxy.getActiveCompactions(user, server));
    p.put("createTable", () -> {
      proxy.createTable(user, "sec.made", true, null);
      proxy.deleteTable(root, "sec.made");
    });
    p.put("renameTable", () -> {
      proxy.renameTable(user, T, "sec.renamed");
      proxy.renameTable(root, "sec.renamed", T);
    });
    p.put("deleteTable", () -> {
      proxy.deleteTable(user, "sec.spare");
      create("sec.spare", true);
    });
    p.put("createNamespace", () -> {
      proxy.createNamespace(user, "made");
      proxy.deleteNamespace(root, "made");
    });
    p.put("grantTable", () -> proxy.grantTablePermission(user, "other", T, TablePermission.READ));
    p.put("grantNamespace", () -> proxy.grantNamespacePermission(user, "other", "sec", NamespacePermission.READ));
    p.put("grantSystem", () -> proxy.grantSystemPermission(user, "other", SystemPermission.CREATE_TABLE));
    p.put("askPermission", () -> proxy.hasSystemPermission(user, "other", SystemPermission.SYSTEM));
    p.put("getAuthorizations", () -> proxy.getUserAuthorizations(user, "other"));
    p.put("setAuthorizations", () -> proxy.changeUserAuthorizations(user, "other", byteSet("A")));
    return p;
  }

  static void allowedBy(String name, Map<String, Action> probes, Action grant, Action revoke) {
    ask(name, () -> {
      grant.run();
      settle();
      var allowed = probes.keySet().stream().filter(k -> attempt(probes.get(k)).equals("ok")).toList();
      revoke.run();
      settle();
      return allowed;
    });
  }

  static void permissions() throws TException {
    proxy.createNamespace(root, "sec");
    create(T, true);
    create("sec.spare", true);
    writeRows(T, "r");
    proxy.createLocalUser(root, "bob", bytes("b"));
    proxy.createLocalUser(root, "other", bytes("o"));
    settle();
    ByteBuffer bob = login("bob", "b");
    var probes = probes(bob, proxy.getTabletServers(root).get(0));

    section("no permission");
    probes.forEach(Steps::run);
    run("createScanner", () -> proxy.createScanner(bob, T, null));
    ask("writer", () -> Writes.through(proxy.createWriter(bob, T, null), cells("r", put("f", "q", "v"))));
    run("clone", () -> proxy.cloneTable(bob, T, "sec.copy", false, null, null));
    run("listSplits", () -> proxy.listSplits(bob, T, 9));
    run("listUsers", () -> proxy.listLocalUsers(bob));
    run("getTableProperties", () -> proxy.getTableProperties(bob, T));
    run("listIterators", () -> proxy.listIterators(bob, T));
    run("getNamespaceProperties", () -> proxy.getNamespaceProperties(bob, "sec"));
    run("getSystemConfiguration", () -> proxy.getSystemConfiguration(bob));
    run("createUser", () -> proxy.createLocalUser(bob, "x", bytes("x")));
    run("dropUser", () -> proxy.dropLocalUser(bob, "other"));
    run("another's password", () -> proxy.changeLocalUserPassword(bob, "other", bytes("x")));
    run("authenticate another", () -> proxy.authenticateUser(bob, "other", map("password", "o")));
    run("set one's own authorizations", () -> proxy.changeUserAuthorizations(bob, "bob", byteSet("A")));
    run("get one's own authorizations", () -> proxy.getUserAuthorizations(bob, "bob"));
    run("deleteNamespace", () -> proxy.deleteNamespace(bob, "sec"));
    run("renameNamespace", () -> proxy.renameNamespace(bob, "sec", "x"));
    run("create a table that exists", () -> proxy.createTable(bob, T, true, null));
    run("read the metadata table", () -> proxy.nextK(proxy.createScanner(bob, "accumulo.metadata", null), 1));

    section("allowed by");
    for (var p : TablePermission.values()) {
      allowedBy("table " + p, probes, () -> proxy.grantTablePermission(root, "bob", T, p), () -> proxy.revokeTablePermission(root, "bob", T, p));
    }
    for (var p : NamespacePermission.values()) {
      allowedBy("namespace " + p, probes, () -> proxy.grantNamespacePermission(root, "bob", "sec", p), () -> proxy.revokeNamespacePermission(root, "bob", "sec", p));
    }
    for (var p : SystemPermission.values()) {
      allowedBy("system " + p, probes, () -> proxy.grantSystemPermission(root, "bob", p), () -> proxy.revokeSystemPermission(root, "bob", p));
    }
  }

  static List<TablePermission> onTable(String user, String table) throws TException {
    var held = new ArrayList<TablePermission>();
    for (var p : TablePermission.values()) {
      if (proxy.hasTablePermission(root, user, table, p)) {
        held.add(p);
      }
    }
    return held;
  }

  static void owners() throws TException {
    section("owners");
    ByteBuffer bob = login("bob", "b");
    change("grant", () -> proxy.grantSystemPermission(root, "bob", SystemPermission.CREATE_TABLE));
    change("create", () -> proxy.createTable(bob, "bobs", true, null));
    ask("the creator holds", () -> onTable("bob", "bobs"));
    ask("root holds", () -> onTable("root", "bobs"));
    run("root reads", () -> scan("bobs"));
    change("share", () -> proxy.grantTablePermission(bob, "other", "bobs", TablePermission.READ));
    change("clone", () -> proxy.cloneTable(bob, "bobs", "bobs2", true, null, null));
    ask("grants of a clone", () -> List.of(onTable("bob", "bobs2"), onTable("other", "bobs2")));
    change("grant on a namespace", () -> proxy.grantNamespacePermission(root, "bob", "sec", NamespacePermission.READ));
    ask("only direct grants show", () -> List.of(proxy.hasNamespacePermission(root, "bob", "sec", NamespacePermission.READ), onTable("bob", T)));
    ask("on the metadata table", () -> List.of(onTable("root", "accumulo.metadata"), onTable("bob", "accumulo.metadata")));
    for (String namespace : List.of("", "accumulo", "sec")) {
      ask("root on the namespace '" + namespace + "'", () -> {
        var held = new ArrayList<NamespacePermission>();
        for (var p : NamespacePermission.values()) {
          if (proxy.hasNamespacePermission(root, "root", namespace, p)) {
            held.add(p);
          }
        }
        return held;
      });
    }
    proxy.dropLocalUser(root, "bob");
    change("create the user anew", () -> proxy.createLocalUser(root, "bob", bytes("b")));
    ask("the grants are gone", () -> onTable("bob", "bobs"));
  }
}
