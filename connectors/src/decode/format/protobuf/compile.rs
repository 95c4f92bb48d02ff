//! `.proto` sources to descriptors, with no `protoc`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost::Message;
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto, UninterpretedOption,
};
use prost_reflect::{FileDescriptor, MessageDescriptor};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};
use tranche_common::{Error, Result, text};

use super::built_in;
use crate::registry::Registered;

const REGISTERED_NAME: &str = "registered-schema.proto";

pub(crate) fn message_in_file(path: &Path, name: Option<&str>) -> Result<MessageDescriptor> {
    let file_name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let sources = Sources {
        texts: HashMap::from([(file_name.clone(), text::read(path)?)]),
        folders: path.ancestors().skip(1).map(Path::to_owned).collect(),
    };
    let file = compile(&file_name, sources)?;
    // Almost any bytes read as almost any message, so a wrong guess would go unnoticed.
    if name.is_none() && file.messages().len() > 1 {
        return Err(Error::bad_job(format!("{} has several messages", path.display())).remedy(choices(&file)));
    }
    find_message(&file, name)
}

/// The first message unless one is named, as in the registry's own framing.
pub(crate) fn message_in_registry(registered: &Registered, name: Option<&str>) -> Result<MessageDescriptor> {
    find_message(&compile_registered(registered)?, name)
}

pub(super) fn compile_registered(registered: &Registered) -> Result<FileDescriptor> {
    let mut texts: HashMap<_, _> = registered.references.iter().cloned().collect();
    texts.insert(REGISTERED_NAME.to_owned(), registered.schema.clone());
    compile(REGISTERED_NAME, Sources { texts, folders: Vec::new() })
}

fn compile(name: &str, sources: Sources) -> Result<FileDescriptor> {
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    resolver.add(sources);
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    // Only the debug form has the line and column.
    compiler.open_file(name).map_err(|error| {
        Error::bad_job(format!("not a valid Protobuf schema: {error:?}"))
            .remedy("use proto2 or proto3 syntax; an import is looked for in the file's folder and those above it")
    })?;
    compiler
        .descriptor_pool()
        .get_file_by_name(name)
        .ok_or_else(|| Error::bug(format!("{name} was compiled, then lost")))
}

/// By its full name, or by its name within the file's package.
fn find_message(file: &FileDescriptor, name: Option<&str>) -> Result<MessageDescriptor> {
    let Some(name) = name else {
        let none = || Error::bad_job("the Protobuf schema has no message").remedy("give the file that defines it");
        return file.messages().next().ok_or_else(none);
    };
    let pool = file.parent_pool();
    pool.get_message_by_name(&format!("{}.{name}", file.package_name()))
        .or_else(|| pool.get_message_by_name(name))
        .ok_or_else(|| Error::bad_job(format!("the Protobuf schema has no message {name}")).remedy(choices(file)))
}

fn choices(file: &FileDescriptor) -> String {
    let names: Vec<_> = file.messages().map(|message| message.full_name().to_owned()).collect();
    format!("set message to one of: {}", names.join(", "))
}

struct Sources {
    texts: HashMap<String, String>,
    folders: Vec<PathBuf>,
}

impl FileResolver for Sources {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if let Some(source) = self.texts.get(name) {
            // Some clients register a compiled descriptor, in base64.
            let compiled = STANDARD.decode(source).ok().and_then(|bytes| FileDescriptorProto::decode(&bytes[..]).ok());
            return match compiled {
                Some(file) => {
                    Ok(File::from_file_descriptor_proto(FileDescriptorProto { name: Some(name.into()), ..file }))
                }
                None => parse(name, source),
            };
        }
        if let Some(path) = self.folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file()) {
            let source = text::read(&path).map_err(|error| protox::Error::new(error.message))?;
            return parse(name, &source);
        }
        File::from_source(name, &built_in::source(name).ok_or_else(|| protox::Error::file_not_found(name))?)
    }
}

/// Drops custom options. They never change a message's bytes, and a registry takes them without their definitions.
fn parse(name: &str, source: &str) -> Result<File, protox::Error> {
    let parsed = File::from_source(name, source)?;
    let mut file = parsed.file_descriptor_proto().clone();
    file.options.iter_mut().for_each(|options| drop_custom(&mut options.uninterpreted_option));
    drop_custom_in(&mut file.message_type, &mut file.enum_type, &mut file.extension);
    // No record is a service.
    file.service.clear();
    // Only a file that keeps its source has line numbers in its errors.
    Ok(if file == *parsed.file_descriptor_proto() { parsed } else { File::from_file_descriptor_proto(file) })
}

fn drop_custom_in(
    messages: &mut [DescriptorProto],
    enums: &mut [EnumDescriptorProto],
    fields: &mut [FieldDescriptorProto],
) {
    for message in messages {
        message.options.iter_mut().for_each(|options| drop_custom(&mut options.uninterpreted_option));
        let oneofs = message.oneof_decl.iter_mut().flat_map(|oneof| &mut oneof.options);
        oneofs.for_each(|options| drop_custom(&mut options.uninterpreted_option));
        drop_custom_in(&mut message.nested_type, &mut message.enum_type, &mut message.field);
        drop_custom_in(&mut [], &mut [], &mut message.extension);
    }
    for declared in enums {
        declared.options.iter_mut().for_each(|options| drop_custom(&mut options.uninterpreted_option));
        let values = declared.value.iter_mut().flat_map(|value| &mut value.options);
        values.for_each(|options| drop_custom(&mut options.uninterpreted_option));
    }
    let fields = fields.iter_mut().flat_map(|field| &mut field.options);
    fields.for_each(|options| drop_custom(&mut options.uninterpreted_option));
}

fn drop_custom(options: &mut Vec<UninterpretedOption>) {
    options.retain(|option| !option.name.iter().any(|part| part.is_extension));
}
