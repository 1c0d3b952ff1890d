package clients;

import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.connect.cli.ConnectStandalone;
import org.apache.kafka.connect.converters.ByteArrayConverter;
import org.apache.kafka.connect.runtime.Herder;
import org.apache.kafka.connect.runtime.rest.entities.ConnectorInfo;
import org.apache.kafka.connect.util.FutureCallback;

/** Kafka Connect: a standalone worker with one sink. Its group is `connect-` and the connector's name. */
public final class Connect {
  public static void main(String[] args) throws Exception {
    Job job = Job.from(args);
    var connect = new ConnectStandalone().startConnect(worker(job));
    var created = new FutureCallback<Herder.Created<ConnectorInfo>>();
    connect.herder().putConnectorConfig(job.name(), connector(job, args), false, created);
    created.get();
    connect.awaitStop();
  }

  private static Map<String, String> worker(Job job) {
    Map<String, String> settings = new HashMap<>();
    Job.membership().forEach((name, value) -> settings.put("consumer." + name, value));
    settings.put("consumer.isolation.level", "read_committed");
    settings.put("bootstrap.servers", job.brokers());
    settings.put("listeners", "http://127.0.0.1:0");
    settings.put("key.converter", ByteArrayConverter.class.getName());
    settings.put("value.converter", ByteArrayConverter.class.getName());
    settings.put("offset.flush.interval.ms", "100");
    // Required, but only source connectors write to it.
    settings.put("offset.storage.file.filename", job.fixedFile() + ".offsets");
    // Scanning every jar would take seconds.
    settings.put("plugin.discovery", "service_load");
    return settings;
  }

  private static Map<String, String> connector(Job job, String[] args) {
    return Map.of(
        "name", job.name(),
        "connector.class", BillingSink.class.getName(),
        "topics", job.source(),
        "errors.tolerance", "all",
        "errors.deadletterqueue.topic.name", job.deadLetters(),
        "errors.deadletterqueue.context.headers.enable", "true",
        BillingSink.ARGUMENTS, String.join("\n", args));
  }
}
