import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.math.BigInteger;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.accumulo.core.client.BatchWriterConfig;
import org.apache.accumulo.core.client.Durability;
import org.apache.accumulo.core.client.security.tokens.PasswordToken;
import org.apache.accumulo.core.clientImpl.ClientContext;
import org.apache.accumulo.core.rpc.clients.ThriftClientTypes;
import org.apache.accumulo.core.security.Authorizations;
import org.apache.accumulo.core.trace.TraceUtil;
import org.apache.accumulo.minicluster.MemoryUnit;
import org.apache.accumulo.minicluster.MiniAccumuloCluster;
import org.apache.accumulo.minicluster.MiniAccumuloConfig;
import org.apache.accumulo.minicluster.ServerType;

/**
 * Starts a MiniAccumuloCluster and is its client. The arguments are its directory, the directory of
 * the native maps, and site properties as KEY=VALUE. It prints the servers' process ids, then answers
 * each line of input with a line of JSON. An error or the end of input ends it, and the servers.
 */
public final class Driver {
  private static final String TABLE = "bench";
  private static ClientContext client;

  public static void main(String[] args) {
    PrintStream replies = System.out;
    System.setOut(System.err); // for the libraries' logs
    Runtime.getRuntime().addShutdownHook(new Thread(Driver::killServers));
    try {
      start(args);
      var json = new Gson();
      replies.println(json.toJson(ProcessHandle.current().children().map(ProcessHandle::pid).toList()));
      var commands = new BufferedReader(new InputStreamReader(System.in));
      for (String line; (line = commands.readLine()) != null;) {
        replies.println(json.toJson(answer(line.split(" "))));
      }
    } catch (Throwable e) {
      e.printStackTrace();
    }
    System.exit(0);
  }

  /** The data is not kept, so this does not wait for the cluster's own, slow, shutdown. */
  private static void killServers() {
    List<ProcessHandle> servers = ProcessHandle.current().children().toList();
    servers.forEach(ProcessHandle::destroyForcibly);
    servers.forEach(server -> server.onExit().join());
    Runtime.getRuntime().halt(0);
  }

  private static void start(String[] args) throws Exception {
    String password = UUID.randomUUID().toString();
    var site = new HashMap<String, String>(Map.of("instance.secret", password));
    for (int i = 2; i < args.length; i++) {
      String[] pair = args[i].split("=", 2);
      site.put(pair[0], pair[1]);
    }
    var config = new MiniAccumuloConfig(new File(args[0]), password).setNumTservers(1).setSiteConfig(site)
        .setNativeLibPaths(args[1]).setMemory(ServerType.TABLET_SERVER, 2, MemoryUnit.GIGABYTE);
    // Left to itself, the cluster would look for a free port by listening on every interface.
    try (var free = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      config.setZooKeeperPort(free.getLocalPort());
    }
    var cluster = new MiniAccumuloCluster(config);
    cluster.start();
    client = (ClientContext) cluster.createAccumuloClient("root", new PasswordToken(password));
  }

  private static Object answer(String[] words) throws Exception {
    return switch (words[0]) {
      case "create" -> create();
      case "ingest" -> ingest(Integer.parseInt(words[1]), Integer.parseInt(words[2]));
      case "scan" -> scan();
      case "state" -> state();
      default -> throw new IllegalArgumentException("unknown command " + words[0]);
    };
  }

  /** Replaces the table with an empty one, and returns the cells in it once it is served. */
  private static Object create() throws Exception {
    if (client.tableOperations().exists(TABLE)) {
      client.tableOperations().delete(TABLE);
    }
    client.tableOperations().create(TABLE);
    return scan();
  }

  /** Returns when each batch started and ended, in nanoseconds from the start. */
  private static List<long[]> ingest(int count, int writers) throws Exception {
    long began = System.nanoTime();
    List<long[]> calls = Collections.synchronizedList(new ArrayList<>());
    var taken = new AtomicInteger();
    Callable<Void> write = () -> {
      var cells = new Cells();
      try (var writer = client.createBatchWriter(TABLE, new BatchWriterConfig().setDurability(Durability.SYNC))) {
        for (int first; (first = taken.getAndAdd(Cells.PER_BATCH)) < count;) {
          long start = System.nanoTime() - began;
          for (int n = first; n < Math.min(first + Cells.PER_BATCH, count); n++) {
            writer.addMutation(cells.make(n));
          }
          writer.flush();
          calls.add(new long[] {start, System.nanoTime() - began});
        }
      }
      return null;
    };
    var pool = Executors.newFixedThreadPool(writers);
    for (var writer : pool.invokeAll(Collections.nCopies(writers, write))) {
      writer.get();
    }
    pool.shutdown();
    client.tableOperations().flush(TABLE, null, null, true);
    return calls;
  }

  private static Object scan() throws Exception {
    long count = 0, sum = 0;
    try (var scanner = client.createScanner(TABLE, Authorizations.EMPTY)) {
      scanner.setBatchSize(10_000);
      scanner.setReadaheadThreshold(0);
      for (var entry : scanner) {
        count++;
        sum += Cells.sum(entry.getKey(), entry.getValue().get());
      }
    }
    return Map.of("Count", count, "Sum", new BigInteger(Long.toUnsignedString(sum)));
  }

  /** The public API shows neither a tablet's files nor queued compactions. */
  private static Object state() throws Exception {
    var id = client.getTableId(TABLE);
    long bytes = 0, runs = 0, count = 0;
    try (var tablets = client.getAmple().readTablets().forTable(id).build()) {
      for (var tablet : tablets) {
        count++;
        runs = Math.max(runs, tablet.getFiles().size());
        bytes += tablet.getFilesMap().values().stream().mapToLong(file -> file.getSize()).sum();
      }
    }
    var majcs = ThriftClientTypes.TABLET_SERVER
        .execute(client, server -> server.getTabletServerStatus(TraceUtil.traceInfo(), client.rpcCreds()))
        .tableMap.get(id.canonical()).majors;
    return Map.of("FileBytes", bytes, "SortedRuns", runs, "Tablets", count, "Owing", majcs.running + majcs.queued);
  }
}
