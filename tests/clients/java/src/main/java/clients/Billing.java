package clients;

import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;

/** An application with two bugs. A fix cures `poison`; nothing cures `broken`. */
record Billing(String fixedFile) {
  void charge(byte[] key, byte[] value) {
    String order = text(value);
    if (order.contains("broken")) {
      parseTotal("broken");
    }
    if (order.contains("poison") && !Files.exists(Path.of(fixedFile))) {
      throw new IllegalStateException("no account for customer " + text(key));
    }
  }

  private static long parseTotal(String total) {
    return Long.parseLong(total);
  }

  private static String text(byte[] bytes) {
    return bytes == null ? "" : new String(bytes, StandardCharsets.UTF_8);
  }
}
