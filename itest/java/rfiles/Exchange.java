import java.io.BufferedInputStream;
import java.io.DataInputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import org.apache.accumulo.core.client.rfile.RFile;
import org.apache.accumulo.core.client.rfile.RFileWriter;
import org.apache.accumulo.core.data.ArrayByteSequence;
import org.apache.accumulo.core.data.ByteSequence;
import org.apache.accumulo.core.data.Key;
import org.apache.accumulo.core.data.Range;
import org.apache.accumulo.core.data.Value;
import org.apache.accumulo.core.file.FileSKVIterator;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;

/**
 * Accumulo's side of internal/rfile's TestExchangeWithAccumulo. Each argument is a directory whose
 * "case" file has properties, locality groups and cells. Accumulo writes those to theirs.rf, and
 * must find them in ours.rf if that is there.
 */
public final class Exchange {
  private static final int SEEKS = 40;

  private record Cell(Key key, Value value) {}

  private final Map<String, String> properties = new HashMap<>();
  private final Map<String, Set<ByteSequence>> groups = new LinkedHashMap<>();
  private final List<Cell> cells = new ArrayList<>();
  private final Random random;

  public static void main(String[] directories) throws IOException {
    FileSystem fs = FileSystem.getLocal(new Configuration()).getRawFileSystem();
    for (String directory : directories) {
      try (var in = new DataInputStream(new BufferedInputStream(Files.newInputStream(Path.of(directory, "case"))))) {
        var exchange = new Exchange(in);
        exchange.write(Path.of(directory, "theirs.rf"));
        if (Files.exists(Path.of(directory, "ours.rf"))) {
          exchange.verify(Opener.open(directory + "/ours.rf", fs));
          System.out.println("verified " + directory);
        }
      } catch (IOException | RuntimeException e) {
        throw new IOException("in " + directory, e);
      }
    }
  }

  private Exchange(DataInputStream in) throws IOException {
    random = new Random(in.readLong());
    for (int n = in.readInt(); n > 0; n--) {
      properties.put(text(in), text(in));
    }
    for (int n = in.readInt(); n > 0; n--) {
      var families = new HashSet<ByteSequence>();
      groups.put(text(in), families);
      for (int m = in.readInt(); m > 0; m--) {
        families.add(new ArrayByteSequence(bytes(in)));
      }
    }
    for (int n = in.readInt(); n > 0; n--) {
      var key = new Key(bytes(in), bytes(in), bytes(in), bytes(in), in.readLong(), in.readBoolean());
      cells.add(new Cell(key, new Value(bytes(in))));
    }
  }

  private static byte[] bytes(DataInputStream in) throws IOException {
    return in.readNBytes(in.readInt());
  }

  private static String text(DataInputStream in) throws IOException {
    return new String(bytes(in), StandardCharsets.UTF_8);
  }

  private void write(Path path) throws IOException {
    try (RFileWriter writer = RFile.newWriter().to(Files.newOutputStream(path)).withTableProperties(properties).build()) {
      var taken = new HashSet<ByteSequence>();
      for (var group : groups.entrySet()) {
        writer.startNewLocalityGroup(group.getKey(), group.getValue().stream().map(ByteSequence::toArray).toList());
        for (Cell cell : select(new Range(), group.getValue(), true)) {
          writer.append(cell.key, cell.value);
        }
        taken.addAll(group.getValue());
      }
      writer.startDefaultLocalityGroup();
      for (Cell cell : select(new Range(), taken, false)) {
        writer.append(cell.key, cell.value);
      }
    }
  }

  private List<Cell> select(Range range, Set<ByteSequence> families, boolean only) {
    return cells.stream().filter(c -> range.contains(c.key) && families.contains(c.key.getColumnFamilyData()) == only).toList();
  }

  private void verify(FileSKVIterator file) throws IOException {
    require(cells.isEmpty() ? file.getFirstKey() == null : file.getFirstKey().equals(cells.get(0).key), "another first key");
    require(cells.isEmpty() ? file.getLastKey() == null : file.getLastKey().equals(cells.get(cells.size() - 1).key), "another last key");
    verifyScan(file, new Range(), Set.of(), false);
    // One reader takes them all, forwards and backwards, as it would for a batch scanner.
    for (int i = 0; i < SEEKS && !cells.isEmpty(); i++) {
      int at = random.nextInt(cells.size());
      Key start = cells.get(at).key, stop = cells.get(Math.min(at + random.nextInt(200), cells.size() - 1)).key;
      Range range = i % 3 == 0 || start.equals(stop) ? new Range(start.getRow()) : new Range(start, random.nextBoolean(), stop, true);
      verifyScan(file, range, i % 2 == 0 ? Set.of() : Set.of(stop.getColumnFamilyData()), i % 4 == 1);
    }
    file.close();
  }

  private void verifyScan(FileSKVIterator file, Range range, Set<ByteSequence> families, boolean only) throws IOException {
    var found = new ArrayList<Cell>();
    for (file.seek(range, families, only); file.hasTop(); file.next()) {
      // A file only leaves out whole groups.
      if (families.contains(file.getTopKey().getColumnFamilyData()) == only) {
        found.add(new Cell(new Key(file.getTopKey()), new Value(file.getTopValue())));
      }
    }
    require(found.equals(select(range, families, only)), "other cells in " + range + (only ? " of " : " but for ") + families);
  }

  private static void require(boolean ok, String fault) throws IOException {
    if (!ok) {
      throw new IOException("Accumulo finds " + fault);
    }
  }
}
