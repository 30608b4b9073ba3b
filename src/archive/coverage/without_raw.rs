//! Whether rows that were archived `--without-raw` have the values that a plan would read from their raw bytes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::{CLIENT_TIME, EVENT_ID, EVENT_TYPE, FieldId, Format, Origin, Plan, Source, TIME};
use crate::time::Millis;

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(in crate::archive) struct RowsWithoutRaw {
    pub mapping: FieldMapping,
    /// After aliases.
    pub event_types: BTreeSet<String>,
    /// The latest event time or read time of any row. The read time also bounds `time` under another path.
    pub max_time: Millis,
}

/// The settings of a source that determine a row's columns. The JSON values are only compared for equality.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(in crate::archive) struct FieldMapping {
    decoding: Value,
    aliases: BTreeMap<String, String>,
    fields: BTreeMap<String, Value>,
}

impl FieldMapping {
    pub fn new(plan: &Plan, source: &Source) -> Self {
        let message = if let Format::Protobuf { message } = &source.format { Some(message) } else { None };
        let timezone = source.timezone.as_ref().and_then(|zone| {
            zone.iana_name().map(String::from).or_else(|| Some(zone.to_fixed_offset().ok()?.to_string()))
        });
        let fields = plan.fields.iter().zip(&source.fields).enumerate().filter_map(|(field, (name, origin))| {
            let origin = describe_origin(origin.as_ref()?);
            Some((name.clone(), if matches!(field, TIME | CLIENT_TIME) { json!([origin, timezone]) } else { origin }))
        });
        Self {
            decoding: json!({ "message": message, "embedded": source.embedded }),
            aliases: source.aliases.clone(),
            fields: fields.collect(),
        }
    }
}

/// Commits store the result, so it must not depend on the names of Rust types.
fn describe_origin(origin: &Origin) -> Value {
    let describe_all = |origins: &[Origin]| origins.iter().map(describe_origin).collect::<Value>();
    match origin {
        // Only a source with `each` distinguishes `$record.PATH` from `PATH`, and it always keeps its raw bytes.
        Origin::Path(path) => json!(path.path),
        Origin::Timestamp => json!({ "kafka": "timestamp" }),
        Origin::Key => json!({ "kafka": "key" }),
        Origin::Topic => json!({ "kafka": "topic" }),
        Origin::Header(name) => json!({ "header": name }),
        Origin::Text(text) => json!({ "text": text }),
        Origin::First(options) => describe_all(options),
        Origin::Join(parts) => json!({ "join": describe_all(parts) }),
        Origin::Zoned(parts) => json!({ "zoned": describe_all(&parts[..]) }),
    }
}

impl RowsWithoutRaw {
    /// Names the first input that `source` needs and that the columns cannot supply.
    pub(super) fn find_missing_input(&self, plan: &Plan, source: &Source) -> Option<String> {
        let (archived, current) = (&self.mapping, FieldMapping::new(plan, source));
        if source.each.is_some() || !source.emits.is_empty() {
            return Some("`each` or `emit`".into());
        } else if archived.decoding != current.decoding {
            return Some("the current `message` and `embedded`".into());
        } else if archived.aliases.iter().any(|(alias, target)| current.aliases.get(alias) != Some(target)) {
            // An added alias is compatible: the import applies it to the column.
            return Some("the current `aliases`".into());
        }
        let mut names = self.list_required_fields(plan, source).into_iter().map(|field| &plan.fields[field]);
        let name = names
            .find(|name| current.fields.get(*name).is_some_and(|origin| archived.fields.get(*name) != Some(origin)))?;
        Some(format!("the field `{name}` as it is defined now"))
    }

    fn list_required_fields(&self, plan: &Plan, source: &Source) -> BTreeSet<FieldId> {
        let mut fields = BTreeSet::from([EVENT_TYPE]);
        for event_type in self.event_types.iter().map(|name| source.aliases.get(name).unwrap_or(name)) {
            for view in &plan.views {
                let Some(kind) = view.kind_of(event_type.as_bytes()) else { continue };
                fields.extend(EVENT_ID..=CLIENT_TIME);
                fields.extend(source.filter.iter().flat_map(|filter| &filter.reads));
                fields.extend(view.key.iter().chain(&view.kinds[kind].fields));
            }
        }
        fields
    }
}
