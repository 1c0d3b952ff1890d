//! Compiles a `.proto` file from its own text, its references, and the imports that registries take for granted.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use prost_reflect::FileDescriptor;
use prost_types::FileDescriptorProto;
use protox::file::{File, FileResolver, GoogleFileResolver};

use crate::payload::Source;

const OWN: &str = "schema.proto";
/// The parser recurses for each brace.
const DEEPEST: i32 = 64;
/// One after another, each under a line `// file: NAME`.
const WELL_KNOWN: &str = include_str!("well_known.txt");

pub(super) fn compile(source: &Source) -> Result<FileDescriptor, String> {
    let mut compiler = protox::Compiler::with_file_resolver(Imports(source.clone()));
    // Only the debug form says on which line.
    compiler.open_file(OWN).map_err(|error| format!("{error:?}").replace(&format!("{OWN}:"), "line "))?;
    compiler.descriptor_pool().get_file_by_name(OWN).ok_or_else(|| "it defines nothing".into())
}

struct Imports(Source);

impl FileResolver for Imports {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let is_it = |path: &str| format!("/{path}").ends_with(&format!("/{name}"));
        let given = self.0.references.iter().filter(|(path, _)| is_it(path)).min_by_key(|(path, _)| path.len());
        let well_known = || WELL_KNOWN.split("// file: ").find_map(|it| it.strip_prefix(name)?.strip_prefix('\n'));
        let text = if name == OWN { Some(&*self.0.text) } else { given.map(|it| &*it.1).or_else(well_known) };
        text.map_or_else(|| GoogleFileResolver::new().open_file(name), |text| parse(name, text))
    }
}

/// Some clients register a descriptor in base64, and some registries give it back that way.
fn parse(name: &str, text: &str) -> Result<File, protox::Error> {
    if let Some(file) = BASE64_STANDARD.decode(text).ok().and_then(|it| FileDescriptorProto::decode(&*it).ok()) {
        return Ok(File::from_file_descriptor_proto(FileDescriptorProto { name: Some(name.into()), ..file }));
    }
    let mut depths = text.bytes().scan(0, |depth, byte| {
        *depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        Some(*depth)
    });
    if depths.any(|depth| depth > DEEPEST) {
        return Err(protox::Error::new(format!("{name} is nested over {DEEPEST} deep")));
    }
    File::from_source(name, text)
}
