//! Writer schemas as registries hold them, which is more loosely than the specification allows.

use apache_avro::schema::ResolvedSchema;
use apache_avro::validator::{
    self, EnumSymbolNameValidator, RecordFieldNameValidator, SchemaNameValidator, SchemaNamespaceValidator,
};
use apache_avro::{AvroResult, Schema};
use serde_json::json;

use super::essence::Essence;

/// A schema with those that it refers to, as the fields of one record. It is the last.
#[derive(Debug)]
pub struct Writer(Schema);

impl Writer {
    pub fn parse(text: &str, references: &[&str]) -> Result<Self, String> {
        allow_any_name();
        let mut essence = Essence::default();
        let field = |(index, text): (usize, &&str)| {
            // Java's parser allows comments.
            let mut text = text.trim_start_matches('\u{feff}').as_bytes().to_vec();
            json_strip_comments::strip_slice(&mut text).map_err(|error| error.to_string())?;
            let schema = essence.of(&serde_json::from_slice(&text).map_err(|error| error.to_string())?, "")?;
            Ok(json!({ "name": format!("schema_{index}"), "type": schema }))
        };
        let fields = references.iter().chain([&text]).enumerate().map(field).collect::<Result<Vec<_>, String>>()?;
        let all = json!({ "type": "record", "name": "all schemas", "fields": fields });
        Schema::parse(all).map(Self).map_err(|error| error.to_string())
    }

    pub fn root(&self) -> &Schema {
        let Schema::Record(all) = &self.0 else { return &self.0 };
        all.fields.last().map_or(&self.0, |field| &field.schema)
    }

    pub fn resolved(&self) -> Result<ResolvedSchema<'_>, String> {
        ResolvedSchema::new(&self.0).map_err(|error| error.to_string())
    }
}

/// The library takes its rules for names once for the process, so this must come before it parses any schema.
pub fn allow_any_name() {
    let _ = validator::set_schema_name_validator(Box::new(AnyName));
    let _ = validator::set_schema_namespace_validator(Box::new(AnyName));
    let _ = validator::set_enum_symbol_name_validator(Box::new(AnyName));
    let _ = validator::set_record_field_name_validator(Box::new(AnyName));
}

struct AnyName;

impl SchemaNameValidator for AnyName {
    /// Where the name starts, after its namespace.
    fn validate(&self, full_name: &str) -> AvroResult<usize> {
        Ok(full_name.rfind('.').map_or(0, |dot| dot + 1))
    }
}

impl SchemaNamespaceValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

impl EnumSymbolNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

impl RecordFieldNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}
