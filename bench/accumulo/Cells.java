import static java.nio.charset.StandardCharsets.US_ASCII;

import java.util.Arrays;
import net.openhft.hashing.LongHashFunction;
import org.apache.accumulo.core.data.ByteSequence;
import org.apache.accumulo.core.data.Key;
import org.apache.accumulo.core.data.Mutation;

/** The plain cells and the checksum of Go's package cells, which checks every scan against its own. */
final class Cells {
  static final int PER_BATCH = 1000;

  private static final byte[] INGESTER = "3f2b8c1e-7a54-4d09-b6e3-91c0d5a8f247:".getBytes(US_ASCII);
  private static final byte[] DIGITS = "0123456789abcdef".getBytes(US_ASCII);
  private static final LongHashFunction XXH64 = LongHashFunction.xx();

  // A mutation copies what it is given.
  private final byte[] row = new byte[16], family = new byte[4], qualifier = new byte[4];
  private final byte[] value = Arrays.copyOf(INGESTER, 70);

  Mutation make(long n) {
    long id = scramble(n), column = scramble(id) & 0x7fff7fff;
    putHex(row, 0, 16, id);
    putHex(family, 0, 4, column >>> 16);
    putHex(qualifier, 0, 4, column);
    putHex(value, INGESTER.length, 16, n);
    value[53] = ':';
    putHex(value, 54, 16, scramble(n - 1));
    var mutation = new Mutation(row, 0, row.length, 128);
    mutation.put(family, qualifier, 1_700_000_000_000L + n / PER_BATCH, value);
    return mutation;
  }

  /** Returns what a cell adds to the checksum. */
  static long sum(Key key, byte[] value) {
    long h = key.getTimestamp() ^ hash(key.getRowData())
        ^ Long.rotateLeft(hash(key.getColumnFamilyData()), 13)
        ^ Long.rotateLeft(hash(key.getColumnQualifierData()), 26)
        ^ Long.rotateLeft(XXH64.hashBytes(value), 39);
    ByteSequence label = key.getColumnVisibilityData();
    return scramble(label.length() == 0 ? h : h ^ Long.rotateLeft(hash(label), 52));
  }

  private static long hash(ByteSequence field) {
    return XXH64.hashBytes(field.getBackingArray(), field.offset(), field.length());
  }

  private static long scramble(long n) {
    n = (n + 1) * 0x9e3779b97f4a7c15L;
    n = (n ^ n >>> 30) * 0xbf58476d1ce4e5b9L;
    n = (n ^ n >>> 27) * 0x94d049bb133111ebL;
    return n ^ n >>> 31;
  }

  private static void putHex(byte[] to, int offset, int digits, long n) {
    for (int i = offset + digits - 1; i >= offset; i--, n >>>= 4) {
      to[i] = DIGITS[(int) n & 15];
    }
  }
}
