import java.io.IOException;
import org.apache.accumulo.core.conf.DefaultConfiguration;
import org.apache.accumulo.core.file.FileOperations;
import org.apache.accumulo.core.file.FileSKVIterator;
import org.apache.accumulo.core.spi.crypto.NoCryptoServiceFactory;
import org.apache.hadoop.fs.FileSystem;

/** Opens a file as a tablet server of Accumulo 2.1 does. */
final class Opener {
  static FileSKVIterator open(String path, FileSystem fs) throws IOException {
    return FileOperations.getInstance().newReaderBuilder().forFile(path, fs, fs.getConf(), NoCryptoServiceFactory.NONE)
        .withTableConfiguration(DefaultConfiguration.getInstance()).build();
  }
}
