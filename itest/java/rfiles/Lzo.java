import io.airlift.compress.lzo.LzoCodec;
import java.io.IOException;
import java.io.OutputStream;
import org.apache.hadoop.io.compress.CompressionOutputStream;
import org.apache.hadoop.io.compress.Compressor;
import org.apache.hadoop.io.compress.DefaultCodec;

/** Writes with Aircompressor's codec, which lacks the compressors that Accumulo wants to pool. */
public final class Lzo extends DefaultCodec {
  @Override
  public CompressionOutputStream createOutputStream(OutputStream out, Compressor unused) throws IOException {
    CompressionOutputStream lzo = new LzoCodec().createOutputStream(out);
    // Accumulo relies on a flush reaching out, which that stream's does not.
    return new CompressionOutputStream(out) {
      @Override
      public void write(int b) throws IOException {
        lzo.write(b);
      }

      @Override
      public void write(byte[] b, int offset, int length) throws IOException {
        lzo.write(b, offset, length);
      }

      @Override
      public void finish() throws IOException {
        lzo.finish();
      }

      @Override
      public void resetState() {}
    };
  }

  @Override
  public CompressionOutputStream createOutputStream(OutputStream out) throws IOException {
    return createOutputStream(out, null);
  }
}
