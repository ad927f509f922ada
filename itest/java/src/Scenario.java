/**
 * Plays one scenario through Accumulo's generated proxy client and prints a line for each step.
 *
 * <p>Arguments: the port on loopback, root's password, and the milliseconds that the server needs
 * for a change of settings to take effect. The server must be new. The full text of each error goes
 * to standard error.
 */
public final class Scenario {
  public static void main(String[] args) throws Exception {
    Steps.connect(Integer.parseInt(args[0]), args[1], Long.parseLong(args[2]));
    Tables.play();
    Scans.play();
    Writes.play();
    Iterators.play();
    Tablets.play();
    Settings.play();
    Security.play();
  }
}
