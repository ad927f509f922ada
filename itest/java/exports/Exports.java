import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.accumulo.core.client.BatchWriter;
import org.apache.accumulo.core.client.BatchWriterConfig;
import org.apache.accumulo.core.client.Connector;
import org.apache.accumulo.core.client.admin.NewTableConfiguration;
import org.apache.accumulo.core.client.admin.TableOperations;
import org.apache.accumulo.core.client.admin.TimeType;
import org.apache.accumulo.core.data.Key;
import org.apache.accumulo.core.data.Mutation;
import org.apache.accumulo.core.data.Value;
import org.apache.accumulo.core.security.Authorizations;
import org.apache.accumulo.core.security.ColumnVisibility;
import org.apache.accumulo.minicluster.MiniAccumuloCluster;
import org.apache.accumulo.minicluster.MiniAccumuloConfig;
import org.apache.hadoop.io.Text;

/**
 * Accumulo's side of itest/accumulo_export_test.go, in the API that 1.10 and 2.1 share. In the directory
 * that is its argument, it builds a table by steps.txt and exports it to from-accumulo, and it imports
 * from-tabletd. It describes the two tables in from-accumulo.txt and from-tabletd.txt.
 */
@SuppressWarnings("deprecation")
public final class Exports {
  private static final Authorizations LABELS = new Authorizations("a", "b");
  private static Connector client;
  private static TableOperations tables;

  public static void main(String[] args) {
    int status = 0;
    try {
      exchange(Paths.get(args[0]));
    } catch (Throwable e) {
      e.printStackTrace();
      status = 1;
    }
    // The cluster's own shutdown is slow. Its servers end with run.sh's process tree.
    Runtime.getRuntime().halt(status);
  }

  private static void exchange(Path dir) throws Exception {
    MiniAccumuloCluster cluster =
        new MiniAccumuloCluster(new MiniAccumuloConfig(dir.resolve("cluster").toFile(), "secret").setNumTservers(1));
    cluster.start();
    client = cluster.getConnector("root", "secret");
    tables = client.tableOperations();
    client.securityOperations().changeUserAuthorizations("root", LABELS);

    build("built", Files.readAllLines(dir.resolve("steps.txt")));
    export("built", dir.resolve("listed"), dir.resolve("from-accumulo"));
    Files.write(dir.resolve("from-accumulo.txt"), describe("built"));

    tables.importTable("imported", dir.resolve("from-tabletd").toString());
    Files.write(dir.resolve("from-tabletd.txt"), describe("imported"));
  }

  private static void build(String table, List<String> steps) throws Exception {
    tables.create(table, new NewTableConfiguration().setTimeType(TimeType.LOGICAL));
    try (BatchWriter writer = client.createBatchWriter(table, new BatchWriterConfig())) {
      for (String step : steps) {
        String[] words = step.split(" ", 2);
        switch (words[0]) {
          case "property":
            String[] pair = words[1].split("=", 2);
            tables.setProperty(table, pair[0], pair[1]);
            break;
          case "cell":
            writer.addMutation(mutationOf(words[1]));
            break;
          case "split":
            writer.flush();
            tables.addSplits(table, new TreeSet<>(Collections.singleton(new Text(words[1]))));
            break;
          default:
            throw new IllegalArgumentException(step);
        }
      }
    }
  }

  /** Reads "row family:qualifier [label] timestamp value", where the value - makes a delete. */
  private static Mutation mutationOf(String cell) {
    String[] fields = cell.split(" "), column = fields[1].split(":");
    ColumnVisibility label = new ColumnVisibility(fields[2].substring(1, fields[2].length() - 1));
    Mutation mutation = new Mutation(fields[0]);
    if (fields[4].equals("-")) {
      mutation.putDelete(column[0], column[1], label, Long.parseLong(fields[3]));
    } else {
      mutation.put(column[0], column[1], label, Long.parseLong(fields[3]), fields[4]);
    }
    return mutation;
  }

  /** Follows docs/migrating.md. */
  private static void export(String table, Path listed, Path to) throws Exception {
    tables.clone(table, "clone", true, Collections.emptyMap(), Collections.emptySet());
    tables.offline("clone", true);
    tables.exportTable("clone", listed.toString());
    Files.createDirectory(to);
    for (String uri : Files.readAllLines(listed.resolve("distcp.txt"))) {
      Path file = Paths.get(URI.create(uri).getPath());
      Files.copy(file, to.resolve(file.getFileName()));
    }
  }

  /** First writes a cell with no timestamp, which shows the last tablet's clock. */
  private static List<String> describe(String table) throws Exception {
    try (BatchWriter writer = client.createBatchWriter(table, new BatchWriterConfig())) {
      Mutation clock = new Mutation("~clock");
      clock.put("f", "q", "now");
      writer.addMutation(clock);
    }
    List<String> lines = new ArrayList<>();
    Map<String, String> system = client.instanceOperations().getSystemConfiguration(), properties = new TreeMap<>();
    tables.getProperties(table).forEach(p -> properties.put(p.getKey(), p.getValue()));
    properties.forEach((key, value) -> {
      if (key.startsWith("table.") && !value.equals(system.get(key))) {
        lines.add("property " + key + "=" + value);
      }
    });
    tables.listSplits(table).forEach(row -> lines.add("split " + row));
    for (Map.Entry<Key, Value> cell : client.createScanner(table, LABELS)) {
      Key key = cell.getKey();
      lines.add(String.format("cell %s %s:%s [%s] %d %s", key.getRow(), key.getColumnFamily(), key.getColumnQualifier(),
          key.getColumnVisibility(), key.getTimestamp(), new String(cell.getValue().get(), UTF_8)));
    }
    return lines;
  }
}
