//! Of a writer schema, only what says how its bytes are read.
//!
//! The library refuses much that Java's parser and registries take: a default that does not fit its type, a null `doc`,
//! a type that two references both define, or one without a namespace that is named from within a namespace.

use std::collections::{HashMap, HashSet};

use serde_json::{Value as Json, json};

const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];

/// Each definition gets a name of its own, with no namespace.
#[derive(Default)]
pub(super) struct Essence {
    /// From a full name to that of its latest definition.
    names: HashMap<String, String>,
    definitions: usize,
}

impl Essence {
    /// `namespace` is that of the type around it. The JSON parser has limited the depth.
    pub fn of(&mut self, schema: &Json, namespace: &str) -> Result<Json, String> {
        let kind = &schema["type"];
        let mut essence = match (schema, kind.as_str()) {
            (Json::String(name), _) => return self.named(name, namespace),
            (Json::Array(variants), _) => return variants.iter().map(|variant| self.of(variant, namespace)).collect(),
            (_, Some("record" | "error")) if schema["fields"].is_array() => return self.record(schema, namespace),
            (_, Some("array")) => return Ok(json!({ "type": kind, "items": self.of(&schema["items"], namespace)? })),
            (_, Some("map")) => return Ok(json!({ "type": kind, "values": self.of(&schema["values"], namespace)? })),
            (_, Some("enum")) => {
                return Ok(
                    json!({ "type": kind, "name": self.define(schema, namespace).0, "symbols": schema["symbols"] }),
                );
            }
            (_, Some("fixed")) => {
                json!({ "type": kind, "name": self.define(schema, namespace).0, "size": number(&schema["size"]) })
            }
            (_, Some(name)) if PRIMITIVES.contains(&name) => json!({ "type": kind }),
            _ if kind.is_null() => return Err(format!("{:.80} is no type", schema.to_string())),
            _ => return self.of(kind, namespace),
        };
        if let Some(meaning) = schema["logicalType"].as_str() {
            // Only the scale changes what a decimal's bytes mean.
            let scale = number(&schema["scale"]).unwrap_or(0);
            essence["logicalType"] = meaning.into();
            essence["scale"] = scale.into();
            essence["precision"] = scale.max(number(&schema["precision"]).unwrap_or(1)).max(1).into();
        }
        Ok(essence)
    }

    fn record(&mut self, schema: &Json, namespace: &str) -> Result<Json, String> {
        let (name, namespace) = self.define(schema, namespace);
        let given = schema["fields"].as_array().map_or(&[][..], Vec::as_slice);
        let mut taken: HashSet<_> = given.iter().filter_map(|field| field["name"].as_str()).collect();
        let fields = given.iter().map(|field| {
            let aliases = field["aliases"].as_array().into_iter().flatten().filter_map(Json::as_str);
            let aliases: Vec<_> = aliases.filter(|alias| taken.insert(alias)).collect();
            Ok(json!({ "name": field["name"], "aliases": aliases, "type": self.of(&field["type"], &namespace)? }))
        });
        Ok(json!({ "type": "record", "name": name, "fields": fields.collect::<Result<Json, String>>()? }))
    }

    /// Returns its new name, and its namespace.
    fn define(&mut self, schema: &Json, outer: &str) -> (String, String) {
        let full =
            full_name(schema["name"].as_str().unwrap_or_default(), schema["namespace"].as_str().unwrap_or(outer));
        let (namespace, name) = full.rsplit_once('.').unwrap_or(("", &full));
        self.definitions += 1;
        let (name, namespace) = (format!("{name}_{}", self.definitions), namespace.to_owned());
        self.names.insert(full, name.clone());
        (name, namespace)
    }

    fn named(&self, name: &str, namespace: &str) -> Result<Json, String> {
        if PRIMITIVES.contains(&name) {
            return Ok(name.into());
        }
        let defined = self.names.get(&full_name(name, namespace)).or(self.names.get(name));
        defined.map(|name| name.as_str().into()).ok_or_else(|| format!("the type `{name}` is not defined"))
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    let full = if name.contains('.') { name.to_owned() } else { format!("{namespace}.{name}") };
    full.trim_start_matches('.').to_owned()
}

/// Some writers put it in quotes.
fn number(json: &Json) -> Option<u64> {
    json.as_u64().or_else(|| json.as_str()?.parse().ok())
}
