package clients;

import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The command line, and the client settings that every tool shares. */
record Job(String tool, String brokers, String source, String deadLetters, String output, String fixedFile) {
  static Job from(String... args) {
    return new Job(args[0], args[1], args[2], args[3], args[4], args[5]);
  }

  String name() {
    return source + "." + tool;
  }

  /** Starts at the beginning, and soon takes over from a killed predecessor. */
  static Map<String, String> membership() {
    return Map.of("auto.offset.reset", "earliest", "session.timeout.ms", "6000", "heartbeat.interval.ms", "500");
  }

  Map<String, Object> consumer() {
    Map<String, Object> settings = new HashMap<>(membership());
    settings.put("bootstrap.servers", brokers);
    settings.put("group.id", name());
    settings.put("isolation.level", "read_committed");
    settings.put("key.deserializer", ByteArrayDeserializer.class);
    settings.put("value.deserializer", ByteArrayDeserializer.class);
    return settings;
  }

  Map<String, Object> producer() {
    return Map.of(
        "bootstrap.servers", brokers,
        "key.serializer", ByteArraySerializer.class,
        "value.serializer", ByteArraySerializer.class);
  }
}
