package peers;

import com.google.protobuf.DescriptorProtos.FileDescriptorSet;
import com.google.protobuf.Descriptors.Descriptor;
import com.google.protobuf.Descriptors.FileDescriptor;
import com.google.protobuf.DynamicMessage;
import com.google.protobuf.InvalidProtocolBufferException;
import com.networknt.schema.Error;
import com.networknt.schema.SchemaRegistry;
import com.networknt.schema.SpecificationVersion;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.avro.AvroRuntimeException;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DecoderFactory;
import tools.jackson.core.JacksonException;
import tools.jackson.databind.json.JsonMapper;

/** Holds values to a schema that is read at run time, as Inquest's is. */
interface Validator {
  /** Why the value is poison, or null. */
  String fault(byte[] value);

  static Validator of(Path file) throws Exception {
    if (file.toString().endsWith(".avsc")) {
      Schema schema = new Schema.Parser().parse(file.toFile());
      ThreadLocal<Avro> readers = ThreadLocal.withInitial(() -> new Avro(schema));
      return value -> readers.get().fault(value);
    }
    return file.toString().endsWith(".binpb") ? protobuf(file) : json(file);
  }

  private static Validator json(Path file) throws IOException {
    var mapper = new JsonMapper();
    var schema = SchemaRegistry.withDefaultDialect(SpecificationVersion.DRAFT_2020_12).getSchema(Files.readString(file));
    schema.initializeValidators();
    return value -> {
      try {
        List<Error> errors = schema.validate(mapper.readTree(value));
        return errors.isEmpty() ? null : errors.get(0).getMessage();
      } catch (JacksonException malformed) {
        return malformed.getOriginalMessage();
      }
    };
  }

  private static Validator protobuf(Path descriptors) throws Exception {
    var file = FileDescriptorSet.parseFrom(Files.readAllBytes(descriptors)).getFile(0);
    Descriptor order = FileDescriptor.buildFrom(file, new FileDescriptor[0]).findMessageTypeByName("Order");
    return value -> {
      try {
        // Building the message would only add a search for required fields, and proto3 has none.
        DynamicMessage.newBuilder(order).mergeFrom(value);
        return null;
      } catch (InvalidProtocolBufferException malformed) {
        return malformed.getMessage();
      }
    };
  }

  /** One thread's fast reader, which reuses its decoder and its record. */
  final class Avro implements Validator {
    private final GenericDatumReader<Object> reader;
    private BinaryDecoder decoder;
    private Object order;

    Avro(Schema schema) {
      reader = new GenericDatumReader<>(schema, schema, new GenericData().setFastReaderEnabled(true));
    }

    @Override
    public String fault(byte[] value) {
      try {
        decoder = DecoderFactory.get().binaryDecoder(value, decoder);
        order = reader.read(order, decoder);
        return decoder.isEnd() ? null : "bytes follow the record";
      } catch (IOException | AvroRuntimeException malformed) {
        return malformed.toString();
      }
    }
  }
}
