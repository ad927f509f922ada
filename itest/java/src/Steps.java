import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.nio.ByteBuffer;
import java.util.*;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.accumulo.proxy.thrift.*;
import org.apache.thrift.TApplicationException;
import org.apache.thrift.TException;
import org.apache.thrift.protocol.TCompactProtocol;
import org.apache.thrift.transport.TFramedTransport;
import org.apache.thrift.transport.TSocket;
import org.apache.thrift.transport.TTransportException;

/** Runs steps, and prints their outcomes without what varies from run to run. */
class Steps {
  interface Question {
    Object ask() throws TException;
  }

  interface Action {
    void run() throws TException;
  }

  /** What a client can match in an error's text. */
  private static final Pattern CODE_WORDS =
      Pattern.compile(
          "BAD_CREDENTIALS|PERMISSION_DENIED|BAD_AUTHORIZATIONS|USER_EXISTS|USER_DOESNT_EXIST"
              + "|TABLE_DOESNT_EXIST|NAMESPACE_DOESNT_EXIST|UNSUPPORTED_OPERATION|TableOfflineException");

  private static final long EARLIEST_CLOCK_TIME = 1_000_000_000_000L;
  private static final int CALL_TIMEOUT_MILLIS = 120_000;

  static AccumuloProxy.Client proxy;
  static ByteBuffer root;

  private static final Set<String> names = new HashSet<>();
  private static String section;
  private static int port;
  private static long settleMillis;

  static void connect(int serverPort, String password, long settle) throws TException {
    port = serverPort;
    settleMillis = settle;
    reconnect();
    root = login("root", password);
  }

  static void reconnect() {
    if (proxy != null) {
      proxy.getInputProtocol().getTransport().close();
    }
    var transport = new TFramedTransport(new TSocket("127.0.0.1", port, CALL_TIMEOUT_MILLIS));
    try {
      transport.open();
    } catch (TTransportException e) {
      throw new IllegalStateException("cannot reach the server", e);
    }
    proxy = new AccumuloProxy.Client(new TCompactProtocol(transport));
  }

  /** Copies the token, which the client leaves in a buffer that the next reply may reuse. */
  static ByteBuffer login(String user, String password) throws TException {
    ByteBuffer token = proxy.login(user, Map.of("password", password));
    return ByteBuffer.allocate(token.remaining()).put(token).flip();
  }

  static void section(String name) {
    section = name;
  }

  static void ask(String step, Question question) {
    String name = section + "/" + step;
    if (!names.add(name) || name.contains(": ")) {
      throw new IllegalArgumentException("repeated or ambiguous name of a step: " + name);
    }
    System.out.println(name + ": " + outcome(name, question));
  }

  static void run(String step, Action action) {
    ask(step, asQuestion(action));
  }

  /** Runs a step that later ones depend on through the server's settings. */
  static void change(String step, Action action) {
    run(step, action);
    settle();
  }

  /** Accumulo spreads settings through ZooKeeper, and has no call that waits for that. */
  static void settle() {
    try {
      Thread.sleep(settleMillis);
    } catch (InterruptedException e) {
      throw new IllegalStateException(e);
    }
  }

  /** Returns the outcome of one part of a step. */
  static String attempt(Action action) {
    return outcome(section + "/(part of the next)", asQuestion(action));
  }

  private static Question asQuestion(Action action) {
    return () -> {
      action.run();
      return "ok";
    };
  }

  private static String outcome(String name, Question question) {
    try {
      return show(question.ask());
    } catch (TException e) {
      System.err.printf("%s: %.600s%n", name, e);
      if (e instanceof TTransportException) {
        reconnect();
        return "! connection closed";
      }
      if (e instanceof TApplicationException) {
        reconnect();
        return switch (((TApplicationException) e).getType()) {
          case TApplicationException.INTERNAL_ERROR -> "! internal error";
          case TApplicationException.MISSING_RESULT -> "! missing result";
          default -> "! " + e;
        };
      }
      var codes = CODE_WORDS.matcher(e.toString()).results().map(m -> " " + m.group());
      return "! " + e.getClass().getSimpleName() + codes.distinct().sorted().collect(Collectors.joining());
    }
  }

  static String show(Object o) {
    if (o instanceof ByteBuffer b) {
      return escape(ISO_8859_1.decode(b.duplicate()));
    } else if (o instanceof Key k) {
      String label = show(k.colVisibility);
      return show(k.row) + " " + show(k.colFamily) + ":" + show(k.colQualifier)
          + (label.isEmpty() ? "" : " <" + label + ">") + " @" + showTime(k.timestamp);
    } else if (o instanceof KeyValue e) {
      return show(e.key) + " =" + show(e.value);
    } else if (o instanceof Range r) {
      return (r.startInclusive ? "[" : "(") + show(r.start) + " .. " + show(r.stop) + (r.stopInclusive ? "]" : ")");
    } else if (o instanceof ScanResult r) {
      return show(r.results) + " more=" + r.more;
    } else if (o instanceof KeyValueAndPeek p) {
      return show(p.keyValue) + " hasNext=" + p.hasNext;
    } else if (o instanceof IteratorSetting s) {
      return s.priority + " " + s.name + " " + s.iteratorClass + " " + show(s.properties);
    } else if (o instanceof Map<?, ?> m) {
      return show(m.entrySet());
    } else if (o instanceof Map.Entry<?, ?> e) {
      return show(e.getKey()) + "=" + show(e.getValue());
    } else if (o instanceof Set<?> s) {
      return s.stream().map(Steps::show).sorted().collect(Collectors.joining(", ", "{", "}"));
    } else if (o instanceof List<?> l) {
      return l.stream().map(Steps::show).collect(Collectors.joining(", ", "[", "]"));
    }
    return escape(String.valueOf(o));
  }

  private static String showTime(long t) {
    return t == Long.MAX_VALUE ? "max" : t > EARLIEST_CLOCK_TIME ? "clock" : Long.toString(t);
  }

  private static String escape(CharSequence s) {
    return s.chars()
        .mapToObj(c -> c < ' ' || c > '~' ? String.format("\\x%02x", c) : Character.toString(c))
        .collect(Collectors.joining());
  }
}
